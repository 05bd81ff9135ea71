"""The links from a stored run's report to the store's other pages."""

from ascend_assets.model.names import slug
from ascend_assets.report.history.links import FLEET_FILE, job_file
from ascend_assets.store.across import storable


def run_links(job: str) -> dict[str, str]:
    """URLs relative to the run's folder, by the names `fleet` and `job`."""
    return {"fleet": f"../../{FLEET_FILE}", "job": f"../../{job_page(job)}"}


def job_page(job: str) -> str:
    """Where a job's page lies, relative to the fleet page."""
    return job_file(slug(storable(job)))
