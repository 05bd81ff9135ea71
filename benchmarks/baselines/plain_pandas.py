"""What an engineer would write: read each table whole, and group it once. Arguments: tables."""

import sys

import pandas as pd

totals = []
for path in sys.argv[1:]:
    table = pd.read_csv(path)
    table = table.rename(columns={"Type": "OP Type", "Duration(us)": "Task Duration(us)"})
    totals.append(table.groupby("OP Type")["Task Duration(us)"].sum())
print(sum(totals).nlargest(5))
