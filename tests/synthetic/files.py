"""Generated files read with the standard library alone, so that no reader of ours is involved."""

import csv
from decimal import Decimal


def read(capture, pattern="kernel_details.csv"):
    rows = []
    for path in sorted(capture.path.rglob(pattern)):
        with path.open(newline="", encoding="utf-8") as file:
            rows += csv.DictReader(file)
    return rows


def interval(row):
    start = Decimal(row["Start Time(us)"].strip())
    return start, start + Decimal(row["Duration(us)"])


def is_collective(row):
    return row["Name"].startswith("hcom_")


def union(intervals):
    covered, reached = 0, 0
    for start, end in sorted(intervals):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return float(covered)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
