"""What a ranking lets one report. Each module loads when first used, which keeps ``import aicext`` quick."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import load_on_first_use

__all__ = [
    "averaging",
    "bias",
    "bootstrap",
    "diagnosis",
    "plots",
    "prediction",
    "regression_table",
    "statistics",
    "summary",
    "tables",
]

if TYPE_CHECKING:
    from aicext.inference import (
        averaging,
        bias,
        bootstrap,
        diagnosis,
        plots,
        prediction,
        regression_table,
        statistics,
        summary,
        tables,
    )
else:
    __getattr__ = load_on_first_use(__name__, {name: f"{__name__}.{name}:" for name in __all__})
