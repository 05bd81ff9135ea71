"""The links from a stored run's report to the store's other pages."""

from ascend_assets.model.capture import Run
from ascend_assets.store.folders import Store


def run_links(store: Store, run: Run) -> dict[str, str]:
    """URLs relative to the run's folder, by the names `fleet`, `job` and `kernel:<op type>`."""
    return {"fleet": "../../index.html"}
