"""The files of one tool run, their size limits, and the problems in reading them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ascend_assets.core.errors import InputError, WriteError, cannot_read
from ascend_assets.core.messages import Message, Problem, Severity, Value
from ascend_assets.core.resources import thresholds
from ascend_assets.core.safe_names import storable_text

EvidenceKind = Literal["simulator", "onboard", "check", "printf"]
EVIDENCE_KINDS: tuple[EvidenceKind, ...] = get_args(EvidenceKind)


@dataclass(frozen=True)
class Evidence:
    """The files that one run of one tool left behind."""

    name: str
    """Its path relative to the input or root, with forward slashes."""
    kind: EvidenceKind
    path: Path
    """Its folder, or its one file."""
    root: Path
    files: tuple[Path, ...]
    fingerprint: str
    """Changes whenever one of the files does."""
    modified: float
    """When the newest of the files changed, in epoch seconds."""
    archive: Path | None = None
    """The archive that holds it. Its paths are then the archive's, followed by the member's."""

    def name_of(self, file: Path) -> str:
        return relative_name(file, self.root)


class Problems(list[Problem]):
    """Collects the problems of a reader, so that one bad file spares the rest."""

    def add(self, check: str, severity: Severity, /, **values: Value) -> None:
        """Add a problem with the message `kernel.note.<check>`."""
        self.append(Problem(check, severity, Message(f"kernel.note.{check}", values)))

    def add_message(self, message: Message, severity: Severity = "error") -> None:
        """Add a problem whose check is named after its message."""
        self.append(Problem(message.key.rpartition(".")[2], severity, message))

    @contextmanager
    def reading(self, file: str) -> Iterator[str]:
        """Add a failure to read `file` inside the block, and continue after the block."""
        try:
            yield file
        except (InputError, WriteError) as error:
            self.add_message(error.message)
        except OSError as error:
            self.add_message(cannot_read(file, error).message)


def relative_name(path: Path, root: Path) -> str:
    """`path` below `root`, as text that any table can hold even if its bytes are not UTF-8."""
    return storable_text(root.name if path == root else path.relative_to(root).as_posix())


def require_within(name: str, amount: int, file: str) -> None:
    """Refuse `file` if `amount` is past that limit of `resources/thresholds/kernel.toml`."""
    limit = thresholds("kernel")["limits"][name]
    if amount > limit:
        values = {"file": file, "limit": limit}
        raise InputError(Message(f"kernel.too_large.{name}", values, "too_large"))


class Usage:
    """How much of the shared limits the files of one `Evidence` have used."""

    def __init__(self) -> None:
        self._used: Counter[str] = Counter()

    def require_room(self, name: str, amount: int, file: str) -> None:
        require_within(name, self._used[name] + amount, file)

    def add(self, name: str, amount: int, file: str) -> None:
        self.require_room(name, amount, file)
        self._used[name] += amount
