"""Write tables as CSV: UTF-8, LF, nulls as empty cells, and formulas escaped."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.core.threads import ordered_map

# Text with apostrophes before such a sign is escaped too, so that removing one always restores it.
_FORMULA_START = r"^'*[=+\-@\t\r]"
_THREADS, _VALUES_FOR_THREADS = 4, 200_000


def csv_bytes(frame: pd.DataFrame) -> bytes:
    header = ",".join(_quoted(pa.array(list(frame.columns), pa.string())).to_pylist()).encode()
    if frame.empty:
        return header + b"\n"
    threads = _THREADS if frame.size > _VALUES_FOR_THREADS else 1
    cells = ordered_map(_cells, (column for _, column in frame.items()), threads)
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    return b"\n".join([header, *lines.cast(pa.binary()).to_pylist(), b""])


def _cells(column: "pd.Series") -> pa.Array:
    values = pa.array(column, from_pandas=True)
    if pa.types.is_timestamp(values.type):
        seconds = values.cast(pa.timestamp("s", "UTC"), safe=False)
        return pc.strftime(seconds, "%Y-%m-%dT%H:%M:%SZ")
    if pa.types.is_floating(values.type):
        return _plain_numbers(values)
    texts = values.cast(pa.string())
    return _safe_texts(texts) if pd.api.types.is_string_dtype(column) else texts


def _plain_numbers(values: pa.Array) -> pa.Array:
    texts = values.cast(pa.string())
    # Arrow writes 1e+10 and up with an exponent, which a large run's totals reach.
    if not (has_exponent := pc.match_substring(texts, "e")).true_count:
        return texts
    plain = [np.format_float_positional(v, trim="-") for v in values.filter(has_exponent).tolist()]
    return pc.replace_with_mask(texts, has_exponent, pa.array(plain, pa.string()))


def _safe_texts(texts: pa.Array) -> pa.Array:
    """Escape and quote the texts. Columns are repetitive, so each distinct text is done once."""
    distinct = texts.unique().drop_null()
    guarded = pc.binary_join_element_wise("'", distinct, "")
    safe = pc.if_else(pc.match_substring_regex(distinct, _FORMULA_START), guarded, distinct)
    return _quoted(safe).take(pc.index_in(texts, distinct))


def _quoted(texts: pa.Array) -> pa.Array:
    # A spreadsheet may split at semicolons or tabs too, and would then see a new cell start.
    needs_quotes = pc.match_substring_regex(texts, r'[",;\t\r\n]')
    if not needs_quotes.true_count:
        return texts
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, texts)
