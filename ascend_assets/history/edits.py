"""What a user can change about a stored run: accepting it as the baseline, and its labels."""

from collections.abc import Sequence
from os import PathLike

import pandas as pd

from ascend_assets.core.errors import InputError
from ascend_assets.history.labels import set_labels
from ascend_assets.history.refresh import History, refresh_history
from ascend_assets.store.history_files import (
    HISTORY_LOCK,
    RunLabels,
    accepted_runs,
    read_labels,
    save_accepted_runs,
)
from ascend_assets.store.home import Home, open_home
from ascend_assets.store.locks import locked


def accept_baseline(
    name: str, home: str | PathLike[str] | None = None, *, undo: bool = False
) -> tuple[str, pd.DataFrame]:
    """Make a run's level its job's baseline from that run on, or take that back.

    That also accepts its number of ranks. `name` is a run's key, or a job: then its last run that
    lost no rows or, to undo, its last accepted one. Returns the run's key, and the job's slowdowns
    that were open before and are not now.
    """
    key, before, after = accept_run(name, home, undo=undo)
    was_open = before.open_slowdowns
    return key, was_open[~was_open["first_run"].isin(after.open_slowdowns["first_run"])]


def accept_run(
    name: str, home: str | PathLike[str] | None, *, undo: bool
) -> tuple[str, History, History]:
    """Returns the run's key, and history as it was before and is now."""
    opened = open_home(home, create=False)
    before = refresh_history(opened)
    named = _named_runs(opened, before, name)
    eligible = named[named["accepted"] if undo else ~named["loss"].isin(("rows", "everything"))]
    if eligible.empty:
        raise InputError("history.not_accepted" if undo else "history.not_sound", name=name)
    key = str(eligible["run"].iloc[-1])
    with locked(opened.store.lock_file(HISTORY_LOCK)):
        accepted = accepted_runs(opened.store)
        save_accepted_runs(opened.store, accepted - {key} if undo else accepted | {key})
    return key, before, refresh_history(opened)


def label_run(home: Home, name: str, labels: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Set `name=value` labels on a run, or on a job's last run. Returns its key and all labels."""
    key = str(_named_runs(home, refresh_history(home), name)["run"].iloc[-1])
    if labels:
        with locked(home.store.lock_file(HISTORY_LOCK)):
            set_labels(home.store, key, labels)
        refresh_history(home)
    return key, read_labels(home.store).get(key, RunLabels()).merged


def _named_runs(home: Home, history: History, name: str) -> pd.DataFrame:
    runs = history["runs"]
    named = runs[runs["run"] == name] if name in set(runs["run"]) else runs[runs["job"] == name]
    if named.empty:
        raise InputError("history.no_such_name", name=name, home=str(home.path))
    return named
