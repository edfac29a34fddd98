"""The whole selection, repeated on resamples."""

from aicext.inference.bootstrap.results import SelectionBootstrap, bootstrap

__all__ = ["SelectionBootstrap", "bootstrap"]
