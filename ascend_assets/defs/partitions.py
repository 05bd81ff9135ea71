"""Keeping a Dagster instance in step with a home: its partitions, their sources, and the links."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg

from ascend_assets.core.bucket_paths import shown_path
from ascend_assets.core.errors import AscendAssetsError
from ascend_assets.core.safe_names import short_hash, storable_text
from ascend_assets.defs.instance import (
    is_own_instance,
    open_team_instance,
    own_tags,
    team_instance_folder,
)
from ascend_assets.defs.metadata import link_base, link_metadata
from ascend_assets.defs.names import PARTITION_TAG, PARTITIONED_JOBS, Deployment
from ascend_assets.defs.secrets import remove_stored_secrets
from ascend_assets.defs.shared_instance import HOME_TAG
from ascend_assets.report.page_paths import FLEET_FILE
from ascend_assets.service.ingest.tasks import run_task
from ascend_assets.service.materialize.run import common_path
from ascend_assets.store.codec import decode, encode
from ascend_assets.store.home import Home
from ascend_assets.store.locks import locked
from ascend_assets.store.partition_status import PartitionStatus, partition_statuses
from ascend_assets.store.registry import open_registry

_CAPTURES_SHOWN = 16


@dataclass(frozen=True)
class InstanceRecord:
    """What this home has told one instance. The instance itself keeps it."""

    prefix: str | None = None
    link_base: str | None = None
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    """By job, each partition that this home added, with a hash of its last observation."""


def instance_record(home: Home, instance: dg.DagsterInstance) -> InstanceRecord:
    stored = instance.daemon_cursor_storage.get_cursor_values({_record_key(home)})
    return decode(InstanceRecord, stored.get(_record_key(home), "{}"))


def sync_partitions(
    deployment: Deployment, instance: dg.DagsterInstance, grace_seconds: float = 0
) -> list[PartitionStatus]:
    """Add the registered partitions, and observe their sources.

    A forgotten or pruned run loses its partition and its Dagster runs. Only our own are deleted.
    """
    home = deployment.home
    with locked(home.store.lock_file("partitions")):
        remove_stored_secrets(home, instance)
        statuses, earlier = partition_statuses(home, grace_seconds), instance_record(home, instance)
        with open_registry(home.store) as registry:
            roots = {root.name: root.path for root in registry.roots()}
        record = InstanceRecord(deployment.prefix, link_base(home, instance))
        removed = home.store.forgotten() | {each.key for each in statuses if each.state == "pruned"}
        shown = [each for each in statuses if each.key not in removed]
        for job in PARTITIONED_JOBS.values():
            own = [each for each in reversed(shown) if run_task(each).job == job.name]
            before = earlier.sources.get(job.name, {})
            sources = {each.key: _source_hash(each, roots, record.prefix) for each in own}
            record.sources[job.name] = sources
            name = str(job.partitions.name)
            known = set(instance.get_dynamic_partitions(name))
            if missing := [key for key in sources if key not in known]:
                # In one go: a request from the sensor would add each key with a query of its own.
                instance.add_dynamic_partitions(name, missing)
            for key in before.keys() - sources.keys():
                if key in removed and not _delete_runs(deployment, instance, key):
                    sources[key] = before[key]  # The next call tries again.
                elif not _is_used_by_another_home(home, instance, key):
                    instance.delete_dynamic_partition(name, key)
            for each in own:
                if before.get(each.key) != sources[each.key]:
                    _report_source(deployment, instance, each)
        if earlier.link_base not in (None, record.link_base):
            _announce_links(deployment, instance, shown)
        if record != earlier:
            stored = {_record_key(home): encode(record).decode()}
            instance.daemon_cursor_storage.set_cursor_values(stored)
    return statuses


def introduce_to_team_instance(home: Home) -> None:
    """Give a new instance the partitions at once: `dagster asset materialize` runs no sensor."""
    if team_instance_folder(home):
        # Whatever is wrong with the instance, Dagster itself will say so.
        with suppress(AscendAssetsError), open_team_instance() as instance:
            if not instance_record(home, instance).sources:
                sync_partitions(Deployment(home, home.settings.key_prefix), instance)


def deployment_in(home: Home, instance: dg.DagsterInstance) -> Deployment:
    """A team's deployment may load our definitions under a prefix that is not in the settings."""
    recorded = None if is_own_instance(home, instance) else instance_record(home, instance).prefix
    return Deployment(home, home.settings.key_prefix or recorded)


def _source_hash(partition: PartitionStatus, roots: dict[str, Path], prefix: str | None) -> str:
    place = partition.evidence or roots.get(partition.root)
    return short_hash(ascii((partition.fingerprint, place, prefix)), 6)


def _delete_runs(deployment: Deployment, instance: dg.DagsterInstance, key: str) -> bool:
    """Delete our Dagster runs of this partition. False if one of them has not finished yet."""
    tags = own_tags(deployment.home, instance) | {PARTITION_TAG: key}
    runs = [run for run in instance.get_runs(dg.RunsFilter(tags=tags)) if deployment.owns(run)]
    for run in (run for run in runs if run.is_finished):
        instance.delete_run(run.run_id)
    return all(run.is_finished for run in runs)


def _is_used_by_another_home(home: Home, instance: dg.DagsterInstance, key: str) -> bool:
    """Homes that share an instance share its partition sets, and two can have the same key."""
    runs = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: key}))
    homes = {run.tags[HOME_TAG] for run in runs if HOME_TAG in run.tags}
    return bool(own_tags(home, instance) and homes - {home.store.identity})


def _record_key(home: Home) -> str:
    return f"ascend_assets/home/{home.store.identity}"


def _report_source(
    deployment: Deployment, instance: dg.DagsterInstance, partition: PartitionStatus
) -> None:
    if partition.evidence:
        folder, captures = str(partition.evidence), {}
    else:
        with open_registry(deployment.home.store) as registry:
            run = registry.load_run(partition.key)[1]
        folder = common_path(run)
        captures = {"captures": len(run.captures)} | {
            f"capture {number}": _path(capture.path)
            for number, capture in enumerate(run.captures[:_CAPTURES_SHOWN], start=1)
        }
    source = PARTITIONED_JOBS[run_task(partition).job].partition.catalog.source
    facts = {"job": storable_text(partition.job), "fingerprint": partition.fingerprint}
    metadata: dict[str, Any] = {"path": _path(folder), **facts, **captures}
    tags = {"dagster/data_version": partition.fingerprint.replace("+", "-")}
    # Dagster takes an external partition's data version only from a materialization. That comes
    # last, as an observation after it would mark the next asset stale.
    for event in (dg.AssetObservation, dg.AssetMaterialization):
        instance.report_runless_asset_event(
            event(deployment.key(source), None, metadata, partition.key, tags)
        )


def _path(path: str | Path) -> dg.PathMetadataValue:
    return dg.MetadataValue.path(storable_text(shown_path(path)))


def _announce_links(
    deployment: Deployment, instance: dg.DagsterInstance, statuses: Sequence[PartitionStatus]
) -> None:
    """The reports are served elsewhere now. An event cannot be edited, so add the new links."""
    home = deployment.home
    pages: dict[tuple[str, str | None], Path] = {
        ("fleet_report", None): home.store.results / FLEET_FILE
    }
    for each in statuses:
        documents = PARTITIONED_JOBS[run_task(each).job].partition.catalog.documents
        pages[documents.name, each.key] = each.folder / documents.page
    for (asset, key), page in pages.items():
        if page.is_file():
            links = link_metadata(home, instance, report=page)
            observation = dg.AssetObservation(deployment.key(asset), None, links, key)
            instance.report_runless_asset_event(observation)
