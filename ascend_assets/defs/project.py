"""Everything that Dagster is to know, put together for one home."""

import dagster as dg

from ascend_assets.data import text
from ascend_assets.defs.automation import capture_sensor, nightly_schedule
from ascend_assets.defs.resources import resources_of
from ascend_assets.defs.run_assets import FAMILIES
from ascend_assets.workflows.home import Home

# A run's events are in Dagster's own log. On the console they would be a hundred lines more.
QUIET_CONSOLE = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def build_definitions(home: Home) -> dg.Definitions:
    settings = home.settings
    jobs = [
        dg.define_asset_job(
            family.job,
            [output.name for output in family.outputs],
            description=text(f"job.{family.job}", settings.lang),
            config=QUIET_CONSOLE,
        )
        for family in FAMILIES.values()
    ]
    return dg.Definitions(
        assets=[asset for family in FAMILIES.values() for asset in family.assets(settings.lang)],
        jobs=jobs,
        sensors=[capture_sensor(settings, jobs)],
        schedules=[nightly_schedule(settings, job) for job in jobs],
        resources=resources_of(home),
        # A process for each asset would cost ten times the CPU. Runs and ranks go in parallel.
        executor=dg.in_process_executor,
    )
