"""What a ranking lets one report. Each module loads when first used, which keeps ``import aicext`` quick."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["averaging", "bias", "bootstrap", "diagnosis", "plots", "summary", "tables"]

if TYPE_CHECKING:
    from aicext.inference import averaging, bias, bootstrap, diagnosis, plots, summary, tables
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
