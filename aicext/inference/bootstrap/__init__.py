"""The bootstrap of a whole selection."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from aicext.inference.bootstrap.results import SelectionBootstrap, bootstrap
else:
    __getattr__ = lazy_exports(__name__, SelectionBootstrap="results", bootstrap="results")

__all__ = ["SelectionBootstrap", "bootstrap"]
