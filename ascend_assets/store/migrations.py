"""Upgrading a store that the first release wrote.

That release stored every environment variable of a capture, and the checker's whole command line.
Both may hold secrets. They are removed from the stored files themselves, because the captures, and
so the means to make a result again, may be gone. Every step can be repeated after a kill.
"""

import contextlib
import json
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ascend_assets.captures.capture import performance_variables
from ascend_assets.core.errors import InputError
from ascend_assets.core.files import write_file
from ascend_assets.core.options import Options
from ascend_assets.core.outputs import Catalog
from ascend_assets.core.table import Column, Table
from ascend_assets.kernel_tools.catalog import KERNEL_CATALOG
from ascend_assets.kernel_tools.checker.secret_masking import masked_command
from ascend_assets.kernel_tools.checker.tables import CHECK_VERDICTS
from ascend_assets.profiling.catalog import RUN_CATALOG
from ascend_assets.profiling.health.tables import CAPTURES, OVERVIEW
from ascend_assets.report.page_paths import FLEET_FILE, FROM_RESULT, job_file
from ascend_assets.store.checksums import checksums
from ascend_assets.store.folders import Store
from ascend_assets.store.history_files import HISTORY_LOCK, history_folder
from ascend_assets.store.locks import locked
from ascend_assets.store.manifest import read_manifest, write_manifest
from ascend_assets.store.registry import check_registry, open_registry
from ascend_assets.store.run_records import kernels_by_capture, save_record
from ascend_assets.store.tables import (
    parquet_file,
    recover_table,
    save_table,
    stored_data_version,
)

# `overview` joins the JSON objects of ranks that differ with `+`.
_JSON_OBJECT = re.compile(r'\{(?:[^"{}]|"(?:[^"\\]|\\.)*")*\}')
_ENVIRONMENTS = Table("runs", (Column("environment", "text"),))


def upgrade(store: Store) -> None:
    with locked(store.lock_file("upgrade")):
        if not store.needs_upgrade:
            return  # Another process has just done it.
        write_file(store.clean_previews_flag, b"")
        with locked(store.lock_file(HISTORY_LOCK)):
            _clean_history(store)
        with locked(store.scan_lock_file):
            _upgrade_registry(store)
        for folder in sorted(store.runs.glob("*/")):
            _clean_result(store, folder, RUN_CATALOG, (OVERVIEW, CAPTURES))
        for folder in sorted(store.kernels.glob("*/")):
            _clean_result(store, folder, KERNEL_CATALOG, (CHECK_VERDICTS,))
        store.mark_upgraded()


def _upgrade_registry(store: Store) -> None:
    """Clean it, and write the records from which it can be rebuilt."""
    check_registry(store)
    with contextlib.suppress(InputError), open_registry(store) as registry:
        registry.rewrite()
        for entry in registry.runs():
            folder = store.run_folder(entry.key)
            if manifest := read_manifest(folder):
                kernels = kernels_by_capture(_stored(folder, CAPTURES))
                record = replace(registry.record_of(entry.key), fingerprint=manifest.fingerprint)
                save_record(store, replace(record, kernels=kernels, filter=manifest.filter))


def _clean_history(store: Store) -> None:
    """The next refresh makes the pages again. Until then, those without a secret stay."""
    folder = history_folder(store)
    names = {
        name
        for joined in _stored(folder, _ENVIRONMENTS)["environment"].dropna().unique()
        for found in _JSON_OBJECT.findall(joined)
        for name in json.loads(found).keys() - performance_variables(json.loads(found))
    }
    if not names:
        return
    secret = re.compile("|".join(map(re.escape, sorted(names))))
    for page in (*store.results.glob("*.html"), *store.results.glob("*/*.html")):
        if secret.search(page.read_text(encoding="utf-8", errors="replace")):
            page.unlink()
    # `runs` comes last, as it is what tells that there is something to clean.
    for name in ("slowdowns", "runs"):
        try:
            frame = _cleaned(pd.read_parquet(parquet_file(folder, name), dtype_backend="pyarrow"))
        except (OSError, ValueError):  # Damaged, so it cannot be cleaned. A refresh rebuilds it.
            for suffix in ("parquet", "csv"):
                (folder / f"{name}.{suffix}").unlink(missing_ok=True)
            continue
        changes = frame["changes"].astype("str")
        changes = changes.mask(changes.str.contains(secret, na=False))
        _save(folder, Table(name, ()), frame.assign(changes=changes))


def _clean_result(store: Store, folder: Path, catalog: Catalog, tables: tuple[Table, ...]) -> None:
    with locked(store.run_lock_file(folder.name)):
        store.sweep_result(folder.name)
        stored = {table.name: _stored(folder, table) for table in tables}
        cleaned = {name: _cleaned(frame) for name, frame in stored.items()}
        if all(cleaned[name].equals(frame) for name, frame in stored.items()):
            return
        _replace_documents(folder, catalog, cleaned)
        for table in tables:
            _save(folder, table, cleaned[table.name])
        if manifest := read_manifest(folder):
            # History follows the time. A document that could not be made counts as damaged.
            files = {catalog.documents.page: "missing"} | checksums(folder)
            write_manifest(folder, replace(manifest, made_at=time.time(), files=files))


def _replace_documents(folder: Path, catalog: Catalog, cleaned: Mapping[str, pd.DataFrame]) -> None:
    documents, manifest = catalog.documents, read_manifest(folder)
    for pattern in ("*.html", "*.xlsx", "summary.json"):
        for file in folder.glob(pattern):
            file.unlink()
    if manifest is None:
        return
    tables = {one.name: _stored(folder, one.table) for one in catalog.outputs} | dict(cleaned)
    links = {"fleet": FROM_RESULT + FLEET_FILE}
    if catalog is RUN_CATALOG:
        title, links["job"] = folder.name, FROM_RESULT + job_file(manifest.job)
    else:
        title = next(iter(tables["kernel_evidence"]["evidence"]), folder.name)
    given = {"title": title, "urls": links, "options": Options(lang=manifest.options["lang"])}
    try:
        listing, files = documents.compute(tables | given)
    except Exception:  # Tables that are damaged, or partly outdated, must not keep the home closed.
        return
    _save(folder, documents.table, listing, files)


def _cleaned(frame: pd.DataFrame) -> pd.DataFrame:
    cleaners = {"environment": _clean_environment, "command": _clean_command}
    return frame.assign(
        **{
            name: frame[name].map(clean, na_action="ignore").astype("str")
            for name, clean in cleaners.items()
            if name in frame
        }
    )


def _clean_environment(joined: str) -> str | None:
    kept = (performance_variables(json.loads(found)) for found in _JSON_OBJECT.findall(joined))
    return "+".join(sorted({json.dumps(one, ensure_ascii=False) for one in kept if one})) or None


def _clean_command(command: str) -> str:
    words = tuple(shlex.split(command))
    masked = masked_command(words, {})
    return command if masked == words else shlex.join(masked)


def _stored(folder: Path, table: Table) -> pd.DataFrame:
    frame = recover_table(folder, table)
    return table.frame() if frame is None else frame


def _save(
    folder: Path, table: Table, frame: pd.DataFrame, documents: Mapping[str, bytes] | None = None
) -> None:
    stamp = stored_data_version(folder, table.name) or ""
    save_table(folder, table, frame, stamp=stamp, documents=documents)
