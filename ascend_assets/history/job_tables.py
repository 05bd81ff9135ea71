"""The tables whose rows depend on one job alone. Only a job that has changed is read again."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ascend_assets.core.errors import InputError
from ascend_assets.core.messages import Message
from ascend_assets.core.options import JobOptions
from ascend_assets.core.outputs import LazyTables
from ascend_assets.core.resources import Language
from ascend_assets.core.safe_names import short_hash, storable_text
from ascend_assets.history.catalog import JOB_OUTPUTS
from ascend_assets.history.diff.phases import MODEL_TABLES
from ascend_assets.history.refresh_due import code_version
from ascend_assets.history.regressions.recurring import newest_operators_first
from ascend_assets.history.stored_work import read_work
from ascend_assets.history.tables import NEW_OPERATORS
from ascend_assets.profiling.findings.tables import FINDINGS
from ascend_assets.profiling.health.tables import HEALTH, OVERVIEW
from ascend_assets.profiling.ranks.tables import STRAGGLERS
from ascend_assets.profiling.resource_metrics.tables import RESOURCE_METRICS
from ascend_assets.profiling.shapes.tables import SHAPES
from ascend_assets.profiling.step_costs.tables import RUN_METRICS, STEP_COSTS
from ascend_assets.profiling.work.tables import THROUGHPUT, WORK_COSTS
from ascend_assets.store.datasets import Source, read_across
from ascend_assets.store.folders import Store, StoredResult
from ascend_assets.store.history_files import JobCache, read_job_cache, save_job_cache
from ascend_assets.store.tables import parquet_file, read_table

# Runs that an earlier version stored lack the first three. Their work is then read from `shapes`.
_OPTIONAL_TABLES = (WORK_COSTS, THROUGHPUT, RESOURCE_METRICS, SHAPES)
_TABLES_READ = (OVERVIEW, RUN_METRICS, STRAGGLERS, HEALTH, FINDINGS, STEP_COSTS, *_OPTIONAL_TABLES)
# What the tables across jobs, the alerts and the pages need of the runs' own tables.
_PASSED_ON = (STRAGGLERS, RESOURCE_METRICS, HEALTH, FINDINGS)


class RunsChangedError(Exception):
    """These runs began to be made again while they were read, so their tables may not agree."""

    def __init__(self, keys: Collection[str]) -> None:
        self.keys = keys


@dataclass(frozen=True)
class StoredRun:
    result: StoredResult
    change_times: Sequence[int | None]
    """Of the file of each table that history reads. None if it is missing."""

    @classmethod
    def of(cls, result: StoredResult) -> "StoredRun":
        # Joining `Path`s would take longer than the system call.
        return cls(
            result, [_change_time(f"{result.folder}/{t.name}.parquet") for t in _TABLES_READ]
        )


def _change_time(file: str) -> int | None:
    try:
        return os.stat(file).st_ctime_ns  # noqa: PTH116
    except OSError:
        return None


def runs_missing_a_table(runs: Sequence[StoredRun]) -> dict[str, Message]:
    """By the key of each run that lacks a table."""
    missing = {}
    for run in runs:
        for table, changed in zip(_TABLES_READ, run.change_times, strict=True):
            name, result = f"{table.name}.parquet", run.result
            if changed is None and (name in result.manifest.files or table not in _OPTIONAL_TABLES):
                file = storable_text(str(parquet_file(result.folder, table.name)))
                missing[result.key] = Message("history.missing_table", {"file": file})
    return missing


def unreadable_runs(stored: Sequence[StoredResult]) -> dict[str, Message]:
    """By the run's key. It opens each file alone, which is slow, so it follows a failed read."""
    unreadable = {}
    for run, table in product(stored, (*_TABLES_READ, *MODEL_TABLES)):
        try:
            read_table(run.folder, table)
        except InputError as error:
            unreadable[run.key] = error.message
    return unreadable


def job_tables(
    store: Store,
    runs: Sequence[StoredRun],
    listing: pd.DataFrame,
    accepted: Collection[str],
    lang: Language,
    job_options: JobOptions,
) -> dict[str, pd.DataFrame]:
    """`JOB_OUTPUTS`, and the tables `_PASSED_ON`. `listing` has a row for each of `runs`.

    `findings` holds only each job's last run, and `health` only the runs with errors.
    """
    inputs_of: dict[str, list[object]] = defaultdict(list)
    listed = pd.util.hash_pandas_object(listing, index=False)
    for run, job, row in zip(runs, listing["job"].tolist(), listed.tolist(), strict=True):
        manifest, is_accepted = run.result.manifest, run.result.key in accepted
        inputs_of[job].append(
            (row, manifest.made_at, manifest.error, run.change_times, is_accepted)
        )
    common = code_version(), lang, [(each.version, each.table.names) for each in JOB_OUTPUTS]
    hashes = {
        job: short_hash(ascii((common, job_options(job), inputs)))
        for job, inputs in inputs_of.items()
    }

    cache = read_job_cache(store)
    if cache is None or cache.hashes != hashes:
        unchanged = [job for job in hashes if cache and cache.hashes.get(job) == hashes[job]]
        is_due = ~listing["job"].isin(unchanged)
        due = [run.result for run, chosen in zip(runs, is_due, strict=True) if chosen]
        computed = _computed(
            due, stored=listing[is_due], accepted=accepted, lang=lang, job_options=job_options
        )
        if changed := store.changed(due):
            raise RunsChangedError({folder.name for folder in changed})
        for name, rows in cache.tables.items() if cache and unchanged else ():
            kept = rows.filter(pc.field("job").isin(unchanged))
            computed[name] = pa.concat_tables([kept, computed[name]])
        cache = JobCache(
            hashes, {n: t.sort_by("job").combine_chunks() for n, t in computed.items()}
        )
        save_job_cache(store, cache)
    # A table without rows may have no chunks either, and pandas cannot join on such a column.
    tables = {
        name: (rows if len(rows) else rows.schema.empty_table()).to_pandas()
        for name, rows in cache.tables.items()
    }
    return tables | {NEW_OPERATORS.name: newest_operators_first(tables[NEW_OPERATORS.name])}


def _computed(due: Sequence[StoredResult], **given: object) -> dict[str, pa.Table]:
    sources = {run.key: Source.of(run) for run in due}
    inputs = LazyTables(
        JOB_OUTPUTS,
        **given,
        health=read_across(HEALTH, [sources[run.key] for run in due if run.manifest.error]),
        **{
            table.name: read_across(table, [*sources.values()])
            for table in (OVERVIEW, STRAGGLERS, THROUGHPUT, RESOURCE_METRICS)
        },
        **read_work(sources),
    )
    last_runs = inputs["runs"].groupby("job")["run"].last()
    inputs[FINDINGS.name] = read_across(FINDINGS, [sources[key] for key in last_runs])
    frames = inputs.tables() | {table.name: inputs[table.name] for table in _PASSED_ON}
    return {name: pa.Table.from_pandas(rows, preserve_index=False) for name, rows in frames.items()}
