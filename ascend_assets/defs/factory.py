"""One partitioned asset, with its checks, for each output of a catalogue."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import dagster as dg
import pandas as pd

from ascend_assets.catalog.checks import Check
from ascend_assets.catalog.output import Documents, Output
from ascend_assets.data import Language, text
from ascend_assets.defs.metadata import stored_metadata, table_metadata
from ascend_assets.defs.resources import ExecutorResource, StoreResource
from ascend_assets.model.errors import AscendAssetsError
from ascend_assets.model.table import Table
from ascend_assets.workflows.making.verifying import file_hash, stored_faults

STORED_CHECK = "stored_file_is_valid"
_FAULTS_SHOWN = 10


class Maker(Protocol):
    """Makes the outputs of one partition into its folder."""

    folder: Path

    def make(self, output: Output | Documents) -> pd.DataFrame: ...

    def __getitem__(self, name: str) -> Any: ...

    def facts(self, output: Output | Documents) -> Mapping[str, str | int]: ...


@dataclass(frozen=True)
class Family:
    """Outputs that share their partitions, and are made together by one job."""

    job: str
    """Also the name of the assets' group. The message `job.<job>` describes it."""
    partitions: dg.DynamicPartitionsDefinition
    outputs: Sequence[Output | Documents]
    maker: Callable[[str, StoreResource, ExecutorResource], Maker]
    page: str
    """The report in a partition's folder."""
    checks: Sequence[Check] = ()
    readers: Mapping[str, str] = field(default_factory=dict)
    """For an input that is not a table, such as `digest`, the output that reads it."""
    reader_version: int = 1

    def assets(self, lang: Language) -> list[dg.AssetsDefinition]:
        with warnings.catch_warnings():
            # Checks per partition are a preview feature. A test holds them to what we need.
            warnings.filterwarnings("ignore", ".*partitions_def on an AssetCheckSpec")
            return [_asset(self, output, lang) for output in self.outputs]

    def parents(self, output: Output | Documents) -> list[Output | Documents]:
        wanted = {self.readers.get(name, name) for name in output.inputs} - {output.name}
        return [other for other in self.outputs if other.name in wanted]

    def ancestors(self, output: Output | Documents) -> set[str]:
        parents = self.parents(output)
        return {parent.name for parent in parents}.union(*map(self.ancestors, parents))

    def shown_table(self, output: Output | Documents) -> Table:
        """With only the column lineage that follows the graph of the assets."""
        ancestors = self.ancestors(output)
        columns = (
            replace(
                column, sources=tuple(s for s in column.sources if s.split(".")[0] in ancestors)
            )
            for column in output.table.columns
        )
        return replace(output.table, columns=tuple(columns))

    def code_version(self, output: Output | Documents) -> str:
        reads = output.name in self.readers.values()
        return f"{output.version}.{self.reader_version}" if reads else str(output.version)


def _asset(family: Family, output: Output | Documents, lang: Language) -> dg.AssetsDefinition:
    table = family.shown_table(output)
    checks = [check for check in family.checks if check.output == output.name]

    def spec(name: str, blocking: bool = False) -> dg.AssetCheckSpec:
        return dg.AssetCheckSpec(
            name,
            asset=output.name,
            description=text(f"check.{name}", lang),
            blocking=blocking,
            partitions_def=family.partitions,
        )

    @dg.asset(
        name=output.name,
        description=output.table.describe(lang),
        deps=[parent.name for parent in family.parents(output)],
        partitions_def=family.partitions,
        group_name=family.job,
        code_version=family.code_version(output),
        metadata=table_metadata(table, lang),
        kinds={"html", "excel"} if isinstance(output, Documents) else {"parquet", "csv"},
        check_specs=[spec(STORED_CHECK, blocking=True), *(spec(check.name) for check in checks)],
    )
    def compute(
        context: dg.AssetExecutionContext, store: StoreResource, executor: ExecutorResource
    ) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
        try:
            maker = family.maker(context.partition_key, store, executor)
            frame = maker.make(output)
        except AscendAssetsError as error:
            raise dg.Failure(error.message.render(lang)) from None
        metadata = stored_metadata(store.open(), maker.folder, table, frame, family.page)
        yield dg.MaterializeResult(
            metadata={**metadata, **maker.facts(output)},
            data_version=dg.DataVersion(str(file_hash(maker.folder / f"{output.name}.csv"))[:16]),
        )
        yield from _results(maker, output, frame, checks)

    return compute


def _results(
    maker: Maker, output: Output | Documents, frame: pd.DataFrame, checks: Sequence[Check]
) -> Iterator[dg.AssetCheckResult]:
    yield check_result(STORED_CHECK, stored_faults(maker.folder, output, frame))
    for check in checks:
        faults = check.faults(*(maker[name] for name in check.inputs))
        yield check_result(check.name, faults, warning=check.severity == "warning")


def check_result(name: str, faults: Sequence[str], warning: bool = False) -> dg.AssetCheckResult:
    """The faults are given as plain text: they quote captures, and a description is Markdown."""
    shown = {f"fault {n}": fault for n, fault in enumerate(faults[:_FAULTS_SHOWN], start=1)}
    return dg.AssetCheckResult(
        check_name=name,
        passed=not faults,
        severity=dg.AssetCheckSeverity.WARN if warning else dg.AssetCheckSeverity.ERROR,
        metadata={"faults": len(faults), **shown},
    )
