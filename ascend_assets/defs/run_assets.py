"""The assets of one profiling run. Each run is a partition, and its ranks are rows."""

import dagster as dg

from ascend_assets.catalog.checks import RUN_CHECKS
from ascend_assets.catalog.run import RUN_DOCUMENTS, RUN_OUTPUTS
from ascend_assets.defs.factory import Family
from ascend_assets.defs.kernel_assets import KERNELS
from ascend_assets.defs.resources import ExecutorResource, StoreResource
from ascend_assets.model.digest import DIGEST_VERSION
from ascend_assets.report.anchors import REPORT_FILE
from ascend_assets.workflows.making.run import RunMaker, making
from ascend_assets.workflows.watching.tasks import RUN_JOB


def _maker(key: str, store: StoreResource, executor: ExecutorResource) -> RunMaker:
    return store.hold(f"run {key}", lambda: making(store.open(), key, executor.engine()))


RUNS = Family(
    job=RUN_JOB,
    partitions=dg.DynamicPartitionsDefinition(name="runs"),
    outputs=(*RUN_OUTPUTS, RUN_DOCUMENTS),
    maker=_maker,
    page=REPORT_FILE,
    checks=RUN_CHECKS,
    readers={"digest": "captures"},
    reader_version=DIGEST_VERSION,
)

FAMILIES = {family.job: family for family in (RUNS, KERNELS)}
