"""Convert any text to a name that is safe in a table, a path, a key or a URL."""

import hashlib
import re
import unicodedata

_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+|\.{2,}")
# Characters that XML forbids, terminal controls, bidirectional overrides, and the surrogates that
# represent undecodable bytes of a file name.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_controls(text: str) -> str:
    """Escape control characters, except tabs and line feeds."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def storable_text(name: str) -> str:
    """Escape a file name's undecodable bytes, because Arrow holds only UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def short_hash(content: str | bytes, size: int = 12) -> str:
    """A hash of `size` bytes, in hex. Never change it: stored keys and fingerprints use it."""
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    return hashlib.blake2b(data, digest_size=size).hexdigest()


def slug(text: str, longest: int = 40) -> str:
    """Reduce `text` to `[A-Za-z0-9._-]`. If that changes it, add a hash to keep it unique."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    safe = _UNSAFE.sub("-", letters).strip("-.")
    if safe == text and 0 < len(safe) <= longest:
        return safe
    return f"{safe[: longest - 7].strip('-.')}-{short_hash(text, 3)}".lstrip("-")


def decoded_name(name: str) -> str:
    """Decode a name from a disk or an archive. Chinese Windows writes GBK without saying so."""
    if name.isascii():
        return name
    return "/".join(map(_decoded, name.encode(errors="surrogateescape").split(b"/")))


def _decoded(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("gb18030", errors="backslashreplace")
