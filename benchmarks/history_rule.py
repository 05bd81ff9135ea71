"""How often the regression rule finds a planted slowdown, and how often it alarms at noise.

python -m benchmarks.history_rule [--histories 200]
"""

import argparse
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ascend_assets.catalog.history import HISTORY_OUTPUTS
from ascend_assets.catalog.output import Known
from benchmarks.history_simulation import Tables, draw, tables_of
from benchmarks.measure import markdown_table

SLOWDOWN, LEAST_STEP_SHARE, LEARNING_NIGHTS = 1.08, 0.05, 5


def judged(
    tables: Tables, accepted: Collection[str] = (), now: pd.Timestamp | None = None
) -> Tables:
    """The tables of history, computed as a refresh does."""
    stored = tables["overview"][["job", "run"]].assign(path="")
    now = now or tables["overview"]["started_at"].max()
    known = {**tables, "stored": stored, "accepted": accepted, "lang": "en", "now": now}
    return Known(HISTORY_OUTPUTS, **known).tables()


def found_share(histories: int, earlier_runs: Sequence[int], **noise: float) -> float:
    """The share of planted slowdowns whose operator is flagged, and named, on the first night."""
    random, jobs, planted = np.random.default_rng(1), [], set()
    for seed in range(histories):
        onset = int(random.choice(earlier_runs))
        job = draw(f"job{seed}", onset + 1, seed, **noise)
        shares = job.shapes[0].sum(axis=1) / job.steps[0]
        operator = random.choice(np.flatnonzero(shares >= LEAST_STEP_SHARE))
        job.shapes[onset, operator] *= SLOWDOWN
        jobs.append(job)
        planted.add((job.run(onset), f"Op{operator}"))
    slowdowns = judged(tables_of(jobs))["slowdowns"]
    flagged, named = (
        set(zip(rows["first_run"], rows["op_type"], strict=True))
        for rows in (slowdowns[slowdowns["metric"] == "operator"], slowdowns[slowdowns["leads"]])
    )
    return len(planted & flagged & named) / histories


def false_alarms(histories: int, nights: int = 30, **noise: float) -> tuple[float, float]:
    """Per 200 judged runs of noise alone: the suspect and the confirmed rows, over all figures."""
    jobs = (draw(f"job{seed}", nights, 10**6 + seed, **noise) for seed in range(histories))
    status = judged(tables_of(jobs))["regressions"]["status"]
    per_200 = 200 / (histories * (nights - LEARNING_NIGHTS))
    return (status == "suspect").sum() * per_200, (status == "confirmed").sum() * per_200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=200)
    count = parser.parse_args().histories
    rows = []
    for noise, waiting_noise in ((0.01, 0.01), (0.01, 0.15), (0.02, 0.02)):
        levels = {"noise": noise, "waiting_noise": waiting_noise}
        found = (found_share(count, runs, **levels) for runs in (range(5, 31), [5]))
        alarms = (f"{rate:.2f}" for rate in false_alarms(count, **levels))
        rows.append([f"{noise:.0%}", f"{waiting_noise:.0%}", *(f"{f:.1%}" for f in found), *alarms])
    header = ["Kernel noise", "Communication and idle noise", "Found, after 5 to 30 runs"]
    header += ["Found, after 5 runs", "Suspect per 200 runs", "Confirmed per 200 runs"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
