"""Names that a package loads when they are first used, which keeps ``import aicext`` quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, **module_of: str) -> Callable[[str], Any]:
    """Return a package's ``__getattr__``, given the submodule that defines each name."""

    def load(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{module_of[name]}"), name)

    return load
