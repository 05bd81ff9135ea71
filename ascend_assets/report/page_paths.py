"""The paths of the store's pages, relative to the fleet page, and the links between them."""

from collections.abc import Collection
from dataclasses import dataclass

from ascend_assets.core.safe_names import slug, storable_text
from ascend_assets.report.anchors import KERNEL_REPORT_FILE, REPORT_FILE, operator_anchor

FLEET_FILE = "index.html"
FROM_RESULT = "../../"
"""The relative path from a run's or kernel's page to the fleet page's folder."""

# Two entries of a stored report's `links` are no URLs.
SLOW_SINCE = "slow_since"
"""When the run's slowdown began, in ISO format. It is empty if that run recorded no time."""
MUTED = "muted"
"""The job's mutes of findings, as JSON."""


def job_file(job: str) -> str:
    return f"jobs/{slug(storable_text(job))}.html"


def diff_file(run: str) -> str:
    return f"diffs/{run}.html"


def report_file(run: str) -> str:
    return f"runs/{run}/{REPORT_FILE}"


def kernel_file(key: str) -> str:
    return f"kernels/{key}/{KERNEL_REPORT_FILE}"


@dataclass(frozen=True)
class Links:
    """URLs relative to one page. Run keys and slugs need no quoting."""

    diffed_runs: Collection[str]
    up: str = ""
    """The relative path from that page to the fleet page's folder."""

    @property
    def fleet(self) -> str:
        return self.up + FLEET_FILE

    def job(self, job: str) -> str:
        return self.up + job_file(job)

    def report(self, run: str, op_type: str | None = None) -> str:
        return self.up + report_file(run) + (f"#{operator_anchor(op_type)}" if op_type else "")

    def ranks(self, run: str) -> str:
        return f"{self.report(run)}#ranks"

    def kernel(self, key: str) -> str:
        return self.up + kernel_file(key)

    def diff(self, run: str) -> str | None:
        return self.up + diff_file(run) if run in self.diffed_runs else None

    def diff_or_report(self, run: str) -> str:
        return self.diff(run) or self.report(run)
