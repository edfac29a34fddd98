"""Names that a package loads when they are first used, which keeps ``import aicext`` quick."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any


def load_on_first_use(package: str, targets: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a package's ``__getattr__``, given for each name its "module:" or its "module:attribute"."""

    def load(name: str) -> Any:
        if name not in targets:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(targets[name])

    return load
