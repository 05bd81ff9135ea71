"""Work for Dagster, named without Dagster: finding that there is none needs no slow import."""

from dataclasses import dataclass

from ascend_assets.workflows.home import Home
from ascend_assets.workflows.standing import Standing, State

RUN_JOB = "profiling_run"


@dataclass(frozen=True)
class Task:
    """One Dagster run."""

    job: str
    key: str | None = None
    """Its partition, if the job has any."""
    fingerprint: str = ""
    """Of its input. A task that keeps failing is tried afresh when this changes."""
    state: State = "new"
    due: bool = True


def run_task(standing: Standing) -> Task:
    return Task(RUN_JOB, standing.key, standing.run.fingerprint, standing.state, standing.due)


def closing_tasks(home: Home) -> list[Task]:
    """What is due across runs once a backfill has made its runs, in order."""
    return []
