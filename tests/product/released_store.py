"""Write the small home that later versions must open: `python -m tests.product.released_store DIR`.

Run it once, when a new store format is released. DIR is recorded in the store as its root, so name
a folder that exists on nobody's machine; it is removed again.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from ascend_assets import accept_baseline, list_tables, query
from ascend_assets.store.folders import FORMAT_VERSION
from ascend_assets.synthetic.demo import write_demo

STORES = Path(__file__).with_name("stores")
# A regression with kernel evidence, a broken night and a straggler.
_NEWEST_NIGHTS = {"synthetic-llm-pretrain": 8, "synthetic-rl-rollout": 1, "synthetic-pipeline": 1}


def write_released_store(root):
    root.mkdir(parents=True)
    write_demo(root)
    for night in [path for job in root.iterdir() if job.is_dir() for path in job.glob("2*")]:
        newer = sum(other.name > night.name for other in night.parent.glob("2*"))
        if newer >= _NEWEST_NIGHTS.get(night.parent.name, 0):
            shutil.rmtree(night)
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        backfill = [sys.executable, "-m", "ascend_assets", "backfill", root, "--home", home]
        subprocess.run(backfill, check=True)
        shutil.rmtree(root)
        accept_baseline("synthetic-llm-pretrain", home)
        rows = {
            name: int(query(f'SELECT count(*) FROM "{name}"', home).iat[0, 0])
            for name in list_tables()["table"]
        }
        (STORES / f"format-{FORMAT_VERSION}.json").write_text(json.dumps(rows, indent=1) + "\n")
        shutil.rmtree(home / "store" / "locks")
        with tarfile.open(STORES / f"format-{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
            for name in ("config.toml", "roots.txt", "store"):
                archive.add(home / name, name)


if __name__ == "__main__":
    write_released_store(Path(sys.argv[1]))
