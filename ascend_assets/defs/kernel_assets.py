"""The assets of kernel evidence. Each profile, report or folder of dumps is a partition."""

import dagster as dg

from ascend_assets.catalog.kernel import (
    KERNEL_CHECKS,
    KERNEL_DOCUMENTS,
    KERNEL_OUTPUTS,
    KERNEL_READER_VERSION,
)
from ascend_assets.defs.factory import Family
from ascend_assets.defs.resources import ExecutorResource, StoreResource
from ascend_assets.report.kernel.page import KERNEL_REPORT_FILE
from ascend_assets.workflows.kernel.making import KernelMaker, making_kernel
from ascend_assets.workflows.watching.tasks import KERNEL_JOB


def _maker(key: str, store: StoreResource, _: ExecutorResource) -> KernelMaker:
    return store.hold(f"kernel {key}", lambda: making_kernel(store.open(), key))


KERNELS = Family(
    job=KERNEL_JOB,
    partitions=dg.DynamicPartitionsDefinition(name="kernels"),
    outputs=(*KERNEL_OUTPUTS, KERNEL_DOCUMENTS),
    maker=_maker,
    page=KERNEL_REPORT_FILE,
    checks=KERNEL_CHECKS,
    readers={"readings": "kernel_evidence"},
    reader_version=KERNEL_READER_VERSION,
)
