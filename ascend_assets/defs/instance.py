"""A home's Dagster instance, and the runs in it that nobody is executing any more."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dagster as dg
import psutil
import sqlalchemy
import yaml

from ascend_assets.core.errors import InputError, UsageError, WriteError
from ascend_assets.core.files import OWNER_ONLY, write_file
from ascend_assets.core.resources import resource_text, text
from ascend_assets.defs.event_log import PooledEventLog
from ascend_assets.defs.shared_instance import HOME_TAG, SharedInstance
from ascend_assets.store.home import Home, real_path
from ascend_assets.store.locks import locked
from ascend_assets.store.server_state import running_server_state

PROCESS_TAG = "ascend_assets/process"
"""The process that executes a run. Dagster's own launcher cannot tell that it has died."""

_POSTGRES_VARIABLE = "DAGSTER_PG_URL"
_SECRET_KEYS = ("password", "postgres_url", "mysql_url")
_CONNECT_SECONDS = 10
_Status = dg.DagsterRunStatus
_EXECUTING = (_Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING)
_ACTIVE = (_Status.QUEUED, *_EXECUTING)


def instance_folder(home: Home) -> Path:
    return home.path / "dagster"


def is_own_instance(home: Home, instance: dg.DagsterInstance) -> bool:
    """Whether it is the one that `up` runs. Its storage may still be shared."""
    own = real_path(instance_folder(home))
    return not instance.is_ephemeral and real_path(Path(instance.root_directory)) == own


def _has_shared_storage(home: Home) -> bool:
    return bool(
        home.settings.postgres_url or any(n.endswith("storage") for n in home.settings.dagster)
    )


def team_instance_folder(home: Home) -> Path | None:
    """The instance that $DAGSTER_HOME names, unless this home has `up` running with its own."""
    if not (named := os.environ.get("DAGSTER_HOME")) or running_server_state(home):
        return None
    folder = real_path(Path(named))
    return None if folder == real_path(instance_folder(home)) else folder


def open_team_instance() -> dg.DagsterInstance:
    try:
        with explaining_storage_errors():
            return dg.DagsterInstance.get()
    except dg.DagsterError as error:
        raise UsageError(
            "operation.bad_team_instance", cause=" ".join(str(error).split())
        ) from None


def active_runs(
    home: Home, instance: dg.DagsterInstance, job: str | None = None
) -> list[dg.DagsterRun]:
    """This home's runs that are queued or executing."""
    tags = {HOME_TAG: home.store.identity}
    return [*instance.get_runs(dg.RunsFilter(job_name=job, statuses=_ACTIVE, tags=tags))]


def own_tags(home: Home, instance: dg.DagsterInstance) -> dict[str, str]:
    """What picks this home's runs. Storage of its own has no others, even among untagged runs."""
    is_private = is_own_instance(home, instance) and not _has_shared_storage(home)
    return {} if is_private else {HOME_TAG: home.store.identity}


def instance_environment(home: Home) -> dict[str, str]:
    """What every process of the instance needs. The database's password is written to no file."""
    _, secrets = _sections_and_secrets(home)
    if url := home.settings.postgres_url:
        secrets[_POSTGRES_VARIABLE] = url.get_secret_value()
    return {"DAGSTER_DISABLE_TELEMETRY": "1", **secrets}


def open_instance(home: Home) -> dg.DagsterInstance:
    """Write `dagster.yaml` from the settings, and create the storage if this is its first use."""
    os.environ.update(instance_environment(home))
    if url := home.settings.postgres_url:
        _require_postgres(url.get_secret_value())
    file, content = instance_folder(home) / "dagster.yaml", _instance_yaml(home)
    with locked(home.store.lock_file("instance")), explaining_storage_errors():
        write_file(file, content, OWNER_ONLY)  # The `dagster` setting may hold other secrets too.
        try:
            instance = dg.DagsterInstance.from_config(str(file.parent))
        except (dg.DagsterInvalidConfigError, dg.DagsterInvariantViolationError) as error:
            cause = " ".join(str(error).split())
            raise UsageError("operation.bad_instance", cause=cause) from None
        _ = instance.run_storage, instance.event_log_storage, instance.schedule_storage
    return instance


@contextmanager
def explaining_storage_errors() -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.DBAPIError, OSError) as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise WriteError("operation.storage", cause=cause) from None


def process_tag(run_id: str) -> dict[str, str]:
    """It names the run too, as the UI copies tags to a re-execution."""
    return {PROCESS_TAG: f"{socket.gethostname()} {_identity(os.getpid())} {run_id}"}


def fail_orphans(home: Home, instance: dg.DagsterInstance, *, unknown_too: bool = False) -> None:
    """Fail this home's runs whose process has died, which frees their place in the queue.

    The process is unknown while a run is starting, and after a container has got a new host name.
    So `unknown_too` is only for when no daemon is running.
    """
    for run in instance.get_runs(dg.RunsFilter(statuses=_EXECUTING, tags=own_tags(home, instance))):
        words = run.tags.get(PROCESS_TAG, "").split()
        is_known = len(words) == 4 and (words[0], words[3]) == (socket.gethostname(), run.run_id)
        if _identity(int(words[1])) != " ".join(words[1:3]) if is_known else unknown_too:
            instance.report_run_failed(run, text("operation.orphan"))


def _identity(pid: int) -> str | None:
    """With its start, counted from boot: an id is used again, and the clock may be set."""
    try:
        process = psutil.Process(pid)
        started = process.create_time() - psutil.boot_time()
        return None if process.status() == psutil.STATUS_ZOMBIE else f"{pid} {started:.2f}"
    except psutil.NoSuchProcess:
        return None


def _instance_yaml(home: Home) -> bytes:
    sections: dict[str, Any] = yaml.safe_load(resource_text("dagster.yaml"))
    sections["concurrency"] = {"runs": {"max_concurrent_runs": home.concurrent_runs}}
    if home.settings.postgres_url:
        sections["storage"] = {"postgres": {"postgres_url": {"env": _POSTGRES_VARIABLE}}}
    elif "storage" not in home.settings.dagster:
        sections["event_log_storage"] = {
            "module": PooledEventLog.__module__,
            "class": PooledEventLog.__name__,
            "config": {"base_dir": str(instance_folder(home) / "history" / "runs")},
        }
    if _has_shared_storage(home):
        sections["instance_class"] = {
            "module": SharedInstance.__module__,
            "class": SharedInstance.__name__,
        }
    heading = "# Written at every start. To change it, use the `dagster` setting in config.toml.\n"
    return (heading + yaml.safe_dump(sections | _sections_and_secrets(home)[0])).encode()


def _sections_and_secrets(home: Home) -> tuple[dict[str, Any], dict[str, str]]:
    """The `dagster` setting with a variable in place of each password, and those variables.

    The UI shows the instance's configuration to whoever opens it.
    """
    secrets: dict[str, str] = {}

    def hidden(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: hidden(name, inner) for name, inner in value.items()}
        if key not in _SECRET_KEYS:
            return value
        secrets[variable := f"DAGSTER_STORAGE_{key.upper()}_{len(secrets) + 1}"] = str(value)
        return {"env": variable}

    sections = home.settings.dagster
    storages = {name: hidden(name, sections[name]) for name in sections if name.endswith("storage")}
    return sections | storages, secrets


def _require_postgres(url: str) -> None:
    """Dagster would retry for a long time, and then fail with a traceback."""
    if find_spec("dagster_postgres") is None:
        raise UsageError("operation.missing_extra", setting="postgres_url", extra="postgres")
    try:
        engine = sqlalchemy.create_engine(url, connect_args={"connect_timeout": _CONNECT_SECONDS})
        engine.connect().close()
        engine.dispose()
    except sqlalchemy.exc.DBAPIError as error:
        cause = str(error.orig).strip().splitlines()[0]
        # A password with an unescaped @ ends up in the host's name, and so in the message.
        if urlsplit(url).netloc.count("@") > 1:
            raise UsageError("operation.postgres.bad_url") from None
        raise InputError("operation.postgres.unreachable", cause=cause) from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise UsageError("operation.postgres.bad_url") from None
