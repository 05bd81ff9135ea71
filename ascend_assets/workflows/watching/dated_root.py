"""Noticing a root that is one job's own folder. Each of its nights then passes for a job."""

import contextlib
import re

from ascend_assets.model.message import Message, Problem
from ascend_assets.model.settings import Root
from ascend_assets.readers.captures.names import readable

_DATE = re.compile(r"20\d\d([-_.]?)(0[1-9]|1[0-2])\1[0-3]\d([-_.T ]?[\d:.-]+)?")


def dated_folders(root: Root) -> list[Problem]:
    """Only a warning: the folders below a date might as well be several jobs as one job's hosts."""
    if root.layout:
        return []
    with contextlib.suppress(OSError):
        dated = sorted(one.name for one in root.path.iterdir() if _DATE.fullmatch(one.name))
        if dated:
            values = {"path": readable(str(root.path)), "folder": dated[-1]}
            return [Problem("dated_root", "warning", Message("operation.dated_root", dict(values)))]
    return []
