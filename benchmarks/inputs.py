"""Generated inputs of the speed benchmarks, kept in a cache folder between runs."""

import hashlib
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from ascend_assets import synthetic
from ascend_assets.synthetic.run import ExtraOp, RunSpec, write_run
from ascend_assets.synthetic.transformer import training_step

DEFAULT_CACHE = platformdirs.user_cache_path("ascend-assets") / "benchmarks"

# Real steps have a long tail of small operators. With it a step has about 40 types and 90
# shapes, and a row about 335 bytes.
_SMALL_TYPES = (
    *("Abs", "ConcatD", "Cos", "Div", "Equal", "Exp", "Fill", "Greater", "Less", "Log"),
    *("Muls", "Neg", "Pow", "RealDiv", "Sin", "Slice", "Sqrt", "Sub", "Tile", "TransData"),
)
_SMALL_SHAPES = ("128", "2048", "4096,128")
_STEP_ROWS = 2500
_SHORT_STEP_ROWS, _SHAPES_PER_LENGTH = 264, 25


def _small_ops(step_rows: int, layers: int) -> tuple[ExtraOp, ...]:
    """The small kernels that fill a step up to `step_rows`, spread evenly over their kinds."""
    calls = step_rows - len(training_step(RunSpec(layers=layers), stage=0, tokens=4096))
    kinds = [(op_type, shapes) for shapes in _SMALL_SHAPES for op_type in _SMALL_TYPES]
    return tuple(
        ExtraOp(op_type, 2.0 + index % 7, len(range(index, calls, len(kinds))), shapes)
        for index, (op_type, shapes) in enumerate(kinds)
    )


_CLUSTER = RunSpec(layers=79, extra_ops=_small_ops(_STEP_ROWS, layers=79), kernel_noise=0.03)
# One rank of two, so that the table has collectives in it.
_ONE_RANK = replace(_CLUSTER, layout="msprof", missing_ranks=(1,), metadata=False)


def one_file(rows: int) -> RunSpec:
    """One `op_summary` of 46 columns."""
    return replace(_ONE_RANK, steps=max(1, round(rows / _STEP_ROWS)))


def many_shapes(rows: int) -> RunSpec:
    """The same, where the sequence length keeps changing: one distinct shape in ten rows."""
    return replace(
        _ONE_RANK,
        layers=8,
        extra_ops=_small_ops(_SHORT_STEP_ROWS, layers=8),
        steps=max(1, round(rows / _SHORT_STEP_ROWS)),
        token_counts=max(1, round(rows / 10 / _SHAPES_PER_LENGTH)),
    )


def many_ranks(ranks: int) -> RunSpec:
    """torch_npu captures of 5,000 rows each, in per-host folders."""
    return replace(_CLUSTER, ranks=max(2, ranks), steps=2, host_folders=True)


@dataclass(frozen=True)
class Input:
    folder: Path
    rows: int
    compute_calls: int
    shapes: int

    @property
    def tables(self) -> list[Path]:
        return sorted(
            [*self.folder.rglob("op_summary*.csv"), *self.folder.rglob("kernel_details.csv")]
        )

    @property
    def bytes_per_row(self) -> float:
        return sum(table.stat().st_size for table in self.tables) / self.rows


def generated(name: str, spec: RunSpec, cache: Path = DEFAULT_CACHE) -> Input:
    """The captures of `spec`; written anew only if it or the generator has changed."""
    folder, note = cache / f"input-{name}", cache / f"input-{name}.json"
    version = _version(spec)
    noted = json.loads(note.read_text()) if note.is_file() and folder.is_dir() else {}
    if version not in noted:
        note.unlink(missing_ok=True)
        if folder.exists():
            shutil.rmtree(folder)
        truth = write_run(folder, spec)
        calls = sum(total.calls for total in truth.operators.values())
        noted = {version: {"rows": truth.rows, "compute_calls": calls, "shapes": len(truth.shapes)}}
        note.write_text(json.dumps(noted))
    return Input(folder, **noted[version])


def _version(spec: RunSpec) -> str:
    sources = sorted(Path(synthetic.__file__).parent.glob("*.py"))
    return hashlib.sha256(repr(spec).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()
