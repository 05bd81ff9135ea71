"""The links from a stored run's report to the store's other pages."""

from ascend_assets.model.capture import Run
from ascend_assets.readers.captures.run_names import slug
from ascend_assets.report.history_links import FLEET_FILE, job_file
from ascend_assets.store.across import storable
from ascend_assets.store.folders import Store


def run_links(store: Store, run: Run) -> dict[str, str]:
    """URLs relative to the run's folder, by the names `fleet`, `job` and `kernel:<op type>`."""
    return {"fleet": f"../../{FLEET_FILE}", "job": f"../../{job_page(run.job)}"}


def job_page(job: str) -> str:
    """Where a job's page lies, relative to the fleet page."""
    return job_file(slug(storable(job)))
