"""Executing tasks through Dagster with no daemon. The runs appear in the UI like any other."""

import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path

import dagster as dg
import loky

from ascend_assets.core.messages import Message
from ascend_assets.core.process_setup import prepare_worker
from ascend_assets.defs.instance import (
    active_runs,
    explaining_storage_errors,
    fail_orphans,
    open_instance,
    open_team_instance,
    process_tag,
    team_instance_folder,
)
from ascend_assets.defs.names import PARTITION_TAG, Deployment
from ascend_assets.defs.partitions import deployment_in, sync_partitions
from ascend_assets.defs.project import QUIET_CONSOLE, build_definitions
from ascend_assets.service.ingest.tasks import RUN_JOB, Task
from ascend_assets.service.materialize.dask_cluster import dask_executor
from ascend_assets.store.home import Home, open_home
from ascend_assets.store.partition_status import partition_statuses
from ascend_assets.store.server_state import running_server_state, team_daemon_silence

Ending = tuple[Task, Message | None]
"""A task, and why it failed."""

# Starting a process costs about as much as this many small runs.
_TASKS_PER_PROCESS = 3
_IDLE_SECONDS = 10
_POLL_SECONDS = 1


def execute(home: Home, tasks: Sequence[Task]) -> Iterator[Ending]:
    """Each task as it ends. One that fails, or is killed, spares the others."""
    if home.settings.dask_scheduler and any(task.job == RUN_JOB for task in tasks):
        with dask_executor(home.settings.dask_scheduler):
            pass  # Better to fail once, than after a wait for each run.
    with closing(_Runner(home)) as runner, explaining_storage_errors():
        fail_orphans(home, runner.instance)
        sync_partitions(runner.deployment, runner.instance)
        queued = runner.left_to_daemon()
        yield from _execute_all(runner, [task for task in tasks if task.key not in queued])
        if left := [task for task in tasks if task.key in queued]:
            while not runner.left_to_daemon().isdisjoint(task.key for task in left):
                time.sleep(_POLL_SECONDS)
            due = {each.key for each in partition_statuses(home) if each.due}
            yield from ((task, None) for task in left if task.key not in due)
            yield from _execute_all(runner, [task for task in left if task.key in due])


def _execute_all(runner: "_Runner", tasks: Sequence[Task]) -> Iterator[Ending]:
    home = runner.deployment.home
    processes = min(home.concurrent_runs, len(tasks) // _TASKS_PER_PROCESS)
    if processes < 2:
        yield from ((task, runner.execute(task)) for task in tasks)
        return
    try:
        yield from _in_processes(home.path, tasks, processes)
    finally:
        fail_orphans(home, runner.instance)


class _Runner:
    def __init__(self, home: Home) -> None:
        self.instance = open_team_instance() if team_instance_folder(home) else open_instance(home)
        self.deployment = deployment_in(home, self.instance)

    def left_to_daemon(self) -> set[str | None]:
        """The partitions that a working daemon has queued or is executing."""
        home = self.deployment.home
        if not running_server_state(home) and team_daemon_silence(home) is None:
            return set()
        runs = active_runs(home, self.instance)
        return {run.tags[PARTITION_TAG] for run in runs if PARTITION_TAG in run.tags}

    def execute(self, task: Task) -> Message | None:
        deployment, run_id = self.deployment, str(uuid.uuid4())
        job = _definitions(deployment).resolve_job_def(deployment.name(task.job))
        with explaining_storage_errors():
            result = job.execute_in_process(
                QUIET_CONSOLE,
                instance=self.instance,
                partition_key=task.key,
                asset_selection=deployment.selection(task),
                run_id=run_id,
                tags=process_tag(run_id) | deployment.run_tags(task.profiled_job),
                raise_on_error=False,
            )
        if any(map(_is_interruption, result.all_events)):
            raise KeyboardInterrupt  # Dagster has taken Ctrl-C for a failure of this one run.
        return None if result.success else Message("operation.verbatim", {"text": _cause(result)})

    def close(self) -> None:
        self.instance.dispose()


@lru_cache(maxsize=1)
def _definitions(deployment: Deployment) -> dg.Definitions:
    """One command executes its runs, their links and history in turn."""
    return build_definitions(deployment.home, key_prefix=deployment.prefix)


def _is_interruption(event: dg.DagsterEvent) -> bool:
    reason = getattr(event.event_specific_data, "failure_reason", None)
    return reason is not None and reason.name == "UNEXPECTED_TERMINATION"


def _cause(result: dg.ExecuteInProcessResult) -> str:
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if failure.user_failure_data and failure.user_failure_data.description:
            return failure.user_failure_data.description
        if failure.error:
            return (failure.error.cause or failure.error).message.strip()
    return str(result.all_events[-1].message)


def _in_processes(home: Path, tasks: Sequence[Task], processes: int) -> Iterator[Ending]:
    """Each process is a pool of its own, as a pool that loses one fails all that it was doing."""
    waiting = deque(tasks)
    idle = [_new_process() for _ in range(processes)]
    busy: dict[Future[Message | None], tuple[Task, loky.ProcessPoolExecutor]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                task, process = waiting.popleft(), idle.pop()
                busy[process.submit(_execute_in_worker, home, task)] = task, process
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                task, process = busy.pop(future)
                died = isinstance(future.exception(), loky.BrokenProcessPool)
                idle.append(_new_process() if died else process)
                yield task, Message("operation.killed") if died else future.result()
    finally:
        for process in (*idle, *(process for _, process in busy.values())):
            process.shutdown(kill_workers=True)


def _new_process() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, initializer=prepare_worker)


@cache
def _runner(home: Path) -> _Runner:
    return _Runner(open_home(home))


def _execute_in_worker(home: Path, task: Task) -> Message | None:
    return _runner(home).execute(task)
