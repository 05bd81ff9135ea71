"""Read, check and remember Huawei Ascend NPU profiles. The public names are those of `api`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ascend_assets.api import *  # noqa: F403
else:

    def __getattr__(name):
        # On first use, so that `ascend-assets --help` does not wait for pandas.
        if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            return getattr(import_module(f"{__name__}.api"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
