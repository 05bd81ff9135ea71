"""Finding the decoder of an operator type, and decoding one call with it."""

import importlib
import math
import pkgutil
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import pandas as pd

from ascend_assets.core.messages import Message
from ascend_assets.core.plugins import (
    Loaded,
    Plugin,
    PluginError,
    Wording,
    check_wording,
    contained,
    in_language,
    listed,
    load,
)
from ascend_assets.core.resources import Language, messages
from ascend_assets.core.safe_names import storable_text
from ascend_assets.core.table import as_list
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.fused import communicates
from ascend_assets.profiling.digest.shared_results import once_per_run
from ascend_assets.profiling.shapes import families
from ascend_assets.profiling.shapes.families import Decoded, Decoder
from ascend_assets.profiling.shapes.tables import SIZES
from ascend_assets.profiling.shapes.tensors import (
    LARGEST,
    Call,
    Cells,
    Undecodable,
    parse_call,
    slot_labels,
)

_SEPARATORS = re.compile(r"[\s_-]")
_VERSION = re.compile(r"v\d+$")
_FAMILY = re.compile(r"[a-z][a-z0-9_]{0,39}")
PLUGIN_FAILED = "plugin_failed"
"""The `rule` of a row whose decoder failed, and the kind of the finding that says so."""

Fields = dict[str, object]


@cache
def own_decoders() -> tuple[Decoder, ...]:
    """The `DECODERS` of every module in `families/`."""
    names = (f"{families.__name__}.{each.name}" for each in pkgutil.iter_modules(families.__path__))
    return tuple(d for name in names for d in _checked(importlib.import_module(name).DECODERS))


def installed_decoders() -> Loaded[list[Decoder]]:
    return load("decoders", _checked)


@cache
def decoders() -> tuple[Decoder, ...]:
    """Those of plug-ins come first, so that they can take a type over from ours."""
    installed = installed_decoders().working.items()
    added = (replace(each, plugin=plugin) for plugin, offered in installed for each in offered)
    return (*added, *own_decoders())


@lru_cache(maxsize=4096)
def decoder_of(op_type: str) -> Decoder | None:
    """The decoder that names this type, else the one with the longest keyword in it."""
    if decoder := _named_decoder(op_type):
        return decoder
    name = _normalised(op_type)
    fitting = (each for each in decoders() if each.keyword and each.keyword in name)
    return max(fitting, key=lambda each: len(each.keyword or ""), default=None)


def family_of(op_type: str) -> str | None:
    decoder = decoder_of(op_type)
    return decoder.family if decoder else None


def selects(op: str, op_type: str) -> bool:
    """Whether `op` selects `op_type`. `op` is an alias, a family or part of a type's name."""
    wanted, decoder = _normalised(op), decoder_of(op_type)
    # Aliases are short, and would be found inside other names: `fa` in FastGelu.
    if any(wanted in each.aliases for each in decoders()):
        return decoder is not None and wanted in decoder.aliases
    return wanted == family_of(op_type) or wanted in _normalised(op_type)


@dataclass(frozen=True, slots=True)
class Decoding:
    """The outcome of decoding one call, before it is put into words."""

    op_type: str
    found: Decoded | None = None
    least_bytes: int | None = None
    refusal: Wording = ""
    plugin_failure: Message | None = None

    @property
    def flops(self) -> int | None:
        return self.found.flops if self.found else None

    def fields(self, lang: Language = "en") -> Fields:
        """Its columns in `shapes`, and two extra fields: `cube_dtype` and `padded`."""
        decoder, found = decoder_of(self.op_type), self.found
        origin: Fields = {"family": family_of(self.op_type)}
        if decoder and decoder.plugin:
            origin["plugin"] = str(decoder.plugin)
        if self.plugin_failure:
            return origin | {"error": self.plugin_failure.render(lang), "rule": PLUGIN_FAILED}
        if found is None:
            return origin | {"error": _worded("error", self.refusal, lang)}
        notes = found.notes
        if found.ambiguous:
            notes = ("ambiguous", *notes)
        if communicates(self.op_type):
            notes = (*notes, "communicates")
        if _named_decoder(self.op_type) is None:
            notes = (*notes, "unknown_type")
        return {
            **found.sizes,
            **origin,
            "label": f"{found.label} (?)" if found.ambiguous else found.label,
            "rule": found.rule or None,
            "ambiguous": found.ambiguous,
            "note": " ".join([_worded("note", note, lang) for note in notes]) or None,
            "flops": found.flops,
            "flops_upper_bound": None if found.flops is None else found.upper_bound,
            "bytes": self.least_bytes,
            "cube_dtype": found.dtype,
            "padded": found.padded,
        }


def decode(op_type: str, cells: Cells) -> Decoding:
    """Decode one call. Bad input gives a refusal, and never raises."""
    try:
        call, found = _decode(op_type, cells)
    except Undecodable as failure:
        return Decoding(op_type, refusal=failure.reason)
    except PluginError as failure:
        return Decoding(op_type, plugin_failure=failure.message)
    return Decoding(op_type, found, call.least_bytes() if found.reads_all_inputs else None)


def decode_rows(rows: pd.DataFrame) -> list[Decoding]:
    """`decode` of each row, which has `op_type` and the fields of `Cells`."""
    cells = map(Cells, *(as_list(rows[name], "") for name in Cells._fields))
    return list(map(decode, as_list(rows["op_type"]), cells))


@once_per_run
def decoded_kinds(digest: Digest) -> dict[int, Decoding]:
    """By kind, for every kind whose type has a decoder."""
    op_types = digest.kinds["op_type"]
    kinds = digest.kinds[op_types.isin(filter(family_of, op_types.dropna().unique()))]
    return dict(zip(kinds.index.tolist(), decode_rows(kinds), strict=True))


def decoded_columns(decodings: Iterable[Decoding], lang: Language) -> pd.DataFrame:
    """A row of `Decoding.fields` for each."""
    # Use objects, so that a large integer in a column with nulls is not cast to float.
    fields = pd.DataFrame([each.fields(lang) for each in decodings], dtype=object)
    needed = ("family", "flops", "flops_upper_bound", "bytes", "note", "cube_dtype", "padded")
    return fields.assign(**{name: None for name in needed if name not in fields})


def _decode(op_type: str, cells: Cells) -> tuple[Call, Decoded]:
    decoder = decoder_of(op_type)
    if decoder is None:
        raise Undecodable("no_decoder")
    call = parse_call(cells)
    try:
        found = (
            _by_plugin(decoder, decoder.plugin, call) if decoder.plugin else decoder.decode(call)
        )
    except Undecodable:
        if _named_decoder(op_type) is None:
            # The decoder's own error would name inputs that this type may not have.
            raise Undecodable("unknown_inputs") from None
        raise
    if max(filter(None, (found.flops, *found.sizes.values())), default=0) > LARGEST:
        raise Undecodable("too_large")
    return call, found


def _by_plugin(decoder: Decoder, plugin: Plugin, call: Call) -> Decoded:
    with contained(plugin):
        try:
            return _checked_result(decoder.decode(Call([*call.inputs], [*call.outputs])))
        except Undecodable as failure:  # That is an answer, and no fault of the plug-in.
            refusal = failure
    raise refusal


def _checked(offered: object) -> list[Decoder]:
    """With their names normalised, so that a plug-in may spell a type as a profile does."""
    checked = []
    for each in listed(offered, lambda item: isinstance(item, Decoder), "a Decoder"):
        if not _FAMILY.fullmatch(each.family):  # It names a file.
            raise ValueError(f"the family {each.family!r} must match {_FAMILY.pattern}")
        if isinstance(each.types, str) or isinstance(each.aliases, str):
            raise TypeError("types and aliases must be lists of names")
        types, aliases = map(_unversioned, each.types), map(_normalised, each.aliases)
        keyword = each.keyword and _normalised(each.keyword)
        checked.append(replace(each, types=(*types,), keyword=keyword, aliases=(*aliases,)))
    return checked


def _checked_result(found: object) -> Decoded:
    """A value that the table's schema refuses would fail the whole run."""
    if not isinstance(found, Decoded):
        raise TypeError(f"expected a Decoded, got {type(found).__name__}")
    if unknown := [name for name in found.sizes if name not in SIZES]:
        raise ValueError(f"{unknown[0]!r} is not a size column; use {', '.join(SIZES)}")
    if isinstance(found.notes, str | Mapping):
        raise TypeError("notes must be a list")
    for note in found.notes:
        check_wording("a note", note)
    return Decoded(
        {name: _count(name, size) for name, size in found.sizes.items()},
        storable_text(str(found.label)),
        storable_text(str(found.rule)),
        _count("flops", found.flops),
        slot_labels(found.dtype)[0],
        tuple(found.notes),
        bool(found.ambiguous),
        bool(found.upper_bound),
        bool(found.padded),
        bool(found.reads_all_inputs),
    )


def _count(name: str, value: float | None) -> int | None:
    if value is not None and not 0 <= value < math.inf:
        raise ValueError(f"{name} must be 0 or more, got {value}")
    return None if value is None else round(value)


@lru_cache(maxsize=4096)
def _named_decoder(op_type: str) -> Decoder | None:
    name = _unversioned(op_type)
    return next((decoder for decoder in decoders() if name in decoder.types), None)


def _normalised(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def _unversioned(op_type: str) -> str:
    return _VERSION.sub("", _normalised(op_type))


def _worded(section: str, wording: Wording, lang: Language) -> str:
    ours = isinstance(wording, str) and messages().get(f"shapes.{section}.{wording}")
    return in_language(ours or wording, lang)
