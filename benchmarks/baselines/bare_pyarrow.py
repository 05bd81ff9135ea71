"""The floor: stream the named columns through pyarrow's parser, and compute nothing.

Arguments: a JSON object of column names and their Arrow types, then the tables.
"""

import json
import sys

import pyarrow as pa
from pyarrow import csv

types = {name: pa.type_for_alias(alias) for name, alias in json.loads(sys.argv[1]).items()}
options = csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=["N/A"])
rows = 0
for path in sys.argv[2:]:
    with csv.open_csv(path, convert_options=options) as batches:
        rows += sum(batch.num_rows for batch in batches)
print(rows)
