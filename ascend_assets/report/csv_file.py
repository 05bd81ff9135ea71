"""Tables as CSV: UTF-8, LF, unknown as empty, and text that no spreadsheet runs as a formula."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# An apostrophe that only leads up to such a sign is guarded too, so that removing one is exact.
_FORMULA_START = r"^'*[=+\-@\t\r]"


def csv_bytes(frame: pd.DataFrame) -> bytes:
    header = ",".join(_quoted(pa.array(list(frame.columns), pa.string())).to_pylist())
    cells = [_cells(frame[name]) for name in frame.columns]
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    return "\n".join([header, *lines.to_pylist(), ""]).encode()


def _cells(column: "pd.Series") -> pa.Array:
    values = pa.array(column, from_pandas=True)
    if pa.types.is_timestamp(values.type):
        seconds = values.cast(pa.timestamp("s", "UTC"), safe=False)
        return pc.strftime(seconds, "%Y-%m-%dT%H:%M:%SZ")
    texts = values.cast(pa.string())
    if pa.types.is_floating(values.type) and pc.any(pc.match_substring(texts, "e")).as_py():
        # Arrow writes 1e+10 and up with an exponent, which a large run's totals reach.
        plain = [np.format_float_positional(value, trim="-") for value in column]
        return pa.array(plain, pa.string(), mask=column.isna().to_numpy())
    if not pd.api.types.is_string_dtype(column):
        return texts
    guarded = pc.binary_join_element_wise("'", texts, "")
    return _quoted(pc.if_else(pc.match_substring_regex(texts, _FORMULA_START), guarded, texts))


def _quoted(texts: pa.Array) -> pa.Array:
    # A spreadsheet may split at semicolons or tabs too, and would then see a new cell start.
    needs_quotes = pc.match_substring_regex(texts, r'[",;\t\r\n]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, texts)
