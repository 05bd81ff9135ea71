"""The `shapes` table with TFLOPS and MFU, and its per-family CSV files."""

from pathlib import PurePosixPath

import pandas as pd

from ascend_assets.core.options import Options
from ascend_assets.core.resources import Language, text
from ascend_assets.profiling.digest.digest import Digest
from ascend_assets.profiling.digest.kinds import is_type, kind_totals, roll_up
from ascend_assets.profiling.shapes.chip_peak import Peak, run_peak
from ascend_assets.profiling.shapes.decoding import (
    decoded_columns,
    decoded_kinds,
    family_of,
)
from ascend_assets.profiling.shapes.tables import MATMUL_SHAPES, SHAPES, family_columns

SHAPE_KEYS = ["op_type", "input_shapes", "output_shapes", "input_dtypes", "output_dtypes"]
"""The columns that identify a row of `shapes`."""
PER_US_TO_TERA = 1e-6


def shape_table(digest: Digest, pivot: pd.DataFrame, options: Options) -> pd.DataFrame:
    """One row per type, shapes and dtypes of every decodable family, largest total first."""
    peak = run_peak(digest, options)
    kinds, decoded = kind_totals(digest), decoded_kinds(digest)
    chosen = kinds[kinds.index.isin(list(decoded))]
    if chosen.empty:
        return SHAPES.frame()
    chosen = chosen.assign(peak_us=_time_at_run_peak(digest, peak))
    by_row = chosen.groupby(SHAPE_KEYS, dropna=False)
    # Calls that differ only in HF32 share a row, and are compared with the higher peak.
    hf32, peak_us = by_row["hf32"].transform("max"), by_row["peak_us"].transform("sum")
    rows = roll_up(chosen.assign(hf32=hf32, peak_us=peak_us).reset_index(names="kind"), SHAPE_KEYS)
    rows = rows.join(decoded_columns((decoded[kind] for kind in rows["kind"]), options.lang))
    microseconds = rows["mean_us"].where(rows["mean_us"] > 0)
    rows = rows.assign(
        in_top_n=rows["op_type"].isin(pivot["OP Type"].unique()),
        share=(rows["total_us"] / digest.complete.totals["total_us"].sum()).clip(upper=1),
        tflops=rows["flops"].astype(float) / microseconds * PER_US_TO_TERA,
        tbps=rows["bytes"].astype(float) / microseconds * PER_US_TO_TERA,
    )
    return SHAPES.frame(_with_mfu(rows, peak, options.lang) if peak else rows)


def family_tables(shapes: pd.DataFrame, op_total_duration: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each family that has a type in the top N, by file stem: `matmul_shapes`."""
    tables = {}
    for family in dict.fromkeys(filter(None, map(family_of, op_total_duration["OP Type"]))):
        rows = shapes[shapes["family"] == family].reset_index(drop=True)
        if not rows.empty:
            table = _as_original(rows) if family == "matmul" else rows[family_columns(family)]
            tables[f"{family}_shapes"] = table
    return tables


def _time_at_run_peak(digest: Digest, peak: Peak | None) -> "pd.Series[float]":
    """Each kind's time, with that of a faster or slower rank scaled by its own peak."""
    totals = digest.totals
    speeds = {rank: mhz / peak.cube_mhz for rank, mhz in peak.by_rank.items()} if peak else {}
    scaled = totals["total_us"] * totals["rank"].map(speeds).fillna(1)
    return scaled.groupby(totals["kind"]).sum()


def _with_mfu(rows: pd.DataFrame, peak: Peak, lang: Language) -> pd.DataFrame:
    dtypes = rows["cube_dtype"].where(rows["flops"].notna())
    plain, hf32 = (
        dtypes.map({dtype: peak.tflops_in(dtype, flag) for dtype in dtypes.dropna().unique()})
        for flag in (False, True)
    )
    peaks = hf32.astype(float).where(rows["hf32"].astype(bool), plain.astype(float))
    peaks *= (rows["peak_us"] / rows["total_us"]).fillna(1)
    of_peak = (rows["tflops"] / peaks).mask(is_type(rows, "communicating"))
    bounded = rows["flops_upper_bound"].eq(True)
    # Where FLOPs are only a bound, use the cube's counter. It counts padding as work.
    busy = rows["weighted_aic_mac_ratio"]
    counted = bounded & ~rows["padded"].eq(True) & (busy > 0) & of_peak.notna()
    mfu = of_peak.mask(bounded | (of_peak > 1)).mask(counted, of_peak.clip(upper=busy))
    notes = rows["note"].fillna("").astype("str")
    for note, applies in (
        ("from_counters", counted),
        ("above_peak", (of_peak > 1) & ~counted),
        ("no_peak", rows["flops"].notna() & peaks.isna()),
        ("mixed_peaks", of_peak.notna() & bool(peak.by_rank)),
    ):
        notes = notes.mask(applies, notes[applies] + " " + text(f"shapes.note.{note}", lang))
    return rows.assign(
        peak_tflops=peaks,
        peak_source=pd.Series(peak.source, index=rows.index).where(peaks.notna()),
        mfu=mfu,
        mfu_source=counted.map({True: "counters", False: "shapes"}).where(mfu.notna()),
        mfu_upper_bound=of_peak.where(bounded & (of_peak <= 1)),
        note=notes.str.strip().where(notes != ""),
    )


def _as_original(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert rows to the original script's fields. Each points at the first call of its shape."""
    files = rows["source_file"]
    names = {file: PurePosixPath(file).name for file in files.dropna().unique()}
    # Only kernel_details heads the column `Type`; the original calls every other one `Op Type`.
    headers = {
        file: "Type" if "kernel_details" in name.lower() else "Op Type"
        for file, name in names.items()
    }
    return MATMUL_SHAPES.frame(
        rows.assign(
            source_path=files,
            file_name=files.map(names),
            row_num=rows["source_row"],
            type_column=files.map(headers),
            type_value=rows["op_type"],
        )
    )
