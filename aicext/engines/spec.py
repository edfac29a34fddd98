"""Which model to fit to each candidate's columns, and with what settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aicext._utils.types import IntArray


@dataclass(frozen=True)
class ModelSpec:
    """A model class with its settings.

    Attributes
    ----------
    aligned, cov_aligned : mapping of str to str
        For each row-aligned keyword of the model, and of ``cov_kwds``, its key in the design.
    sampling : str or None
        The design's key of the sampling weights.
    cluster : str, ndarray of int or None
        The clusters for the standard errors: their key in the design, or a code for each of its rows.
    second_part : str
        The second part that the formulas have, such as "zero"; "" for none.
    absorbed : tuple of str
        The design's keys of the absorbed factors that the formulas hold, from the most levels to the fewest.
    """

    model: type
    family: Any = None
    aligned: Mapping[str, str] = field(default_factory=dict)
    model_kwargs: Mapping[str, Any] = field(default_factory=dict)
    fit_kwargs: Mapping[str, Any] = field(default_factory=dict)
    cov_aligned: Mapping[str, str] = field(default_factory=dict)
    sampling: str | None = None
    cluster: str | IntArray | None = None
    second_part: str = ""
    absorbed: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The class, with its family and link if it has them."""
        # A mixed model is told from others of its class by the model that it is given.
        conditional = getattr(self.model_kwargs.get("model"), "__name__", None)
        return model_name(self.model, self.family or conditional)

    @property
    def robust(self) -> bool:
        """Whether the user asked for a covariance other than the model's own."""
        named = self.fit_kwargs.get("cov_type", "nonrobust") != "nonrobust"
        return self.sandwich or named or "scale" in self.fit_kwargs

    @property
    def sandwich(self) -> bool:
        """Whether clusters or sampling weights decide the covariance. A ``cov_type`` overrules them."""
        return (self.cluster is not None or self.sampling is not None) and "cov_type" not in self.fit_kwargs

    @property
    def keys(self) -> list[str]:
        """The design's keys of all the values that a fit needs on each row."""
        shared = [key for key in (self.sampling, self.cluster) if isinstance(key, str)]
        return [*self.aligned.values(), *self.cov_aligned.values(), *shared]


def model_name(model: type, family: Any) -> str:
    """Name a model class for a table or a message."""
    if isinstance(family, str):
        return f"{model.__name__} {family}"
    if not hasattr(family, "link"):
        return model.__name__
    return f"{model.__name__} {type(family).__name__}, {type(family.link).__name__.lower()} link"
