"""What Dagster loads: the project, for the home that $ASCEND_ASSETS_HOME names."""

import dagster as dg

from ascend_assets.core.process_setup import tune_gc


def _load() -> dg.Definitions:
    from ascend_assets.defs.partitions import introduce_to_team_instance
    from ascend_assets.defs.project import build_definitions
    from ascend_assets.store.home import open_home

    home = open_home()
    introduce_to_team_instance(home)
    # The executor is for what is launched outside our jobs, such as a few assets picked in the UI.
    return dg.Definitions.merge(
        build_definitions(home), dg.Definitions(executor=dg.in_process_executor)
    )


# Every launched run imports the project again. `_load` imports late, so that this comes first.
tune_gc()
defs = _load()
