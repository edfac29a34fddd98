"""A model as the arguments of its constructor, from which its likelihood follows without building it.

statsmodels' constructors copy the data and find the rank of the design, none of which a search needs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from aicext._utils.types import FloatArray

Role: TypeAlias = Literal["offset", "exposure", "precision", "freq", "groups", "columns"]

ROW_ROLES: Mapping[str, Role] = {
    "weights": "precision",
    "var_weights": "precision",
    "freq_weights": "freq",
    "offset": "offset",
    "exposure": "exposure",
    "groups": "groups",
    "exog_infl": "columns",
    "exog_precision": "columns",
    "exog_re": "columns",
}
"""What statsmodels means by each keyword that has one value for each row.

An offset, and the log of an exposure, are added to the linear predictor. A precision divides the row's
variance, and a frequency counts how often the row occurs. "columns" are the design of a second predictor.
"""


@dataclass(frozen=True, eq=False)
class Specification:
    """All that decides a model's likelihood.

    Attributes
    ----------
    model_class, endog, exog, keywords
        As `Adapter.build` takes them.
    fit_kwargs : mapping
        The keywords of ``fit``, some of which change the likelihood.
    sampling_weights : ndarray or None
        What each row's log likelihood is multiplied by. All are positive.
    """

    model_class: type
    endog: Any
    exog: Any
    keywords: Mapping[str, Any] = field(default_factory=dict)
    fit_kwargs: Mapping[str, Any] = field(default_factory=dict)
    sampling_weights: FloatArray | None = None
