"""Pickles that hold the caller's local functions and the patsy objects that refuse to be pickled."""

import io
import pickle
from typing import Any

from aicext.design._compat import refuses_pickling


class Portable:
    """A base class whose attributes are stored by cloudpickle, so that plain `pickle` works on it."""

    def __getstate__(self) -> bytes:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                if refuses_pickling(value):
                    return _blank, (type(value),), vars(value)
                return super().reducer_override(value)

        stream = io.BytesIO()
        Pickler(stream).dump(vars(self))
        return stream.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def _blank(cls: type) -> object:
    return object.__new__(cls)
