"""Where history's pages lie among the stored runs, and how they link to each other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ascend_assets.report.anchors import REPORT_FILE, operator_anchor

FLEET_FILE = "index.html"


def job_file(job_slug: str) -> str:
    return f"jobs/{job_slug}.html"


def diff_file(run: str) -> str:
    return f"diffs/{run}.html"


def report_file(run: str) -> str:
    return f"runs/{run}/{REPORT_FILE}"


@dataclass(frozen=True)
class Links:
    """URLs as one page needs them. Run keys and slugs need no quoting."""

    job_files: Mapping[str, str]
    diffed_runs: Collection[str]
    up: str = ""
    """The way from that page to the fleet page's folder."""

    @property
    def fleet(self) -> str:
        return self.up + FLEET_FILE

    def job(self, job: str) -> str:
        return self.up + self.job_files[job]

    def report(self, run: str, op_type: str | None = None) -> str:
        return self.up + report_file(run) + (f"#{operator_anchor(op_type)}" if op_type else "")

    def diff(self, run: str) -> str | None:
        return self.up + diff_file(run) if run in self.diffed_runs else None
