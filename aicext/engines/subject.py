"""One response of a Design under one model: what the engines fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import Design, keep_rows_in_place
from aicext.errors import AicextError
from aicext.families.adapter import Adapter, Observations, adapter_for
from aicext.families.adapter.clustered import clustered
from aicext.families.adapter.registry import has_own_constructor
from aicext.families.adapter.sampled import sampled
from aicext.mle.regression import Regression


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
    """

    model: type
    family: Any = None
    aligned: Mapping[str, str] = field(default_factory=dict)
    model_kwargs: Mapping[str, Any] = field(default_factory=dict)
    fit_kwargs: Mapping[str, Any] = field(default_factory=dict)
    cov_aligned: Mapping[str, str] = field(default_factory=dict)
    sampling: str | None = None
    cluster: str | IntArray | None = None

    @property
    def name(self) -> str:
        """The class, with its family and link if it has them."""
        return model_name(self.model, self.family)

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
    if not hasattr(family, "link"):
        return model.__name__
    return f"{model.__name__} {type(family).__name__}, {type(family.link).__name__.lower()} link"


@dataclass(frozen=True, eq=False)
class Subject:
    """Builds the statsmodels model of any subset of a design's columns."""

    design: Design
    response: int
    spec: ModelSpec
    n_jobs: int | None = None

    @cached_property
    def adapter(self) -> Adapter:
        """The adapter of the model class."""
        return adapter_for(self.spec.model)

    @cached_property
    def prototype(self) -> Model:
        """The model with an intercept alone, which tells all that does not depend on the terms."""
        return self.build(pd.DataFrame({"Intercept": 1.0}, index=self.design.labels))

    @cached_property
    def observations(self) -> Observations:
        """What every candidate is a likelihood of."""
        return self.adapter.observations(self.prototype)

    @cached_property
    def regression(self) -> Regression | None:
        """The likelihood on arrays, if the model has that form. Its first design is a placeholder."""
        return None if has_own_constructor(self.spec.model) else self.adapter.regression(self.prototype)

    @cached_property
    def nobs(self) -> float:
        """The number of rows, or the sum of their frequency weights."""
        freq = self.observations.freq
        return float(self.design.nobs if freq is None else round(freq.sum()))

    @cached_property
    def sampling_weights(self) -> FloatArray | None:
        """The sampling weights, scaled to mean 1."""
        if self.spec.sampling is None:
            return None
        weights = np.asarray(self.design.aligned(self.spec.sampling), dtype=np.float64)
        weights = weights / weights.max()
        return np.asarray(weights / weights.mean())

    @cached_property
    def clusters(self) -> IntArray | None:
        """Each row's unit in the sandwich covariance, as a code from 0; None without a sandwich."""
        cluster = self.spec.cluster
        if not self.spec.sandwich:
            return None
        if cluster is None:
            return np.arange(self.design.nobs)
        return (
            pd.factorize(np.asarray(self.design.aligned(cluster)))[0] if isinstance(cluster, str) else cluster
        )

    def build(
        self,
        exog: FloatArray | pd.DataFrame,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Model:
        """Return the unfitted model of `exog`, labelled if `exog` is, on a resample if one is given."""
        rows = self._rows(counts)
        keywords = {**self.spec.model_kwargs, **self._aligned(self.spec.aligned, rows)}
        if self.spec.family is not None:
            keywords["family"] = self.spec.family
        if counts is not None and rows is not None:
            exog = exog.take(rows, axis=0)
            if "freq_weights" in keywords:
                keywords["freq_weights"] = counts[rows]
        index = exog.index if isinstance(exog, pd.DataFrame) else None
        model = self.adapter.build(self.spec.model, self._endog(rows, endog, index), exog, keywords)
        self.adapter.configure(model, self.spec.fit_kwargs)
        if self.sampling_weights is None:
            return model
        return sampled(self.adapter, model, self.sampling_weights if counts is None else counts[rows])

    def fit(self, model: Model, start: FloatArray | None = None, counts: FloatArray | None = None) -> Result:
        """Fit a model from `build`, with the covariance asked for. On a resample it needs no sandwich."""
        result = self.adapter.fit(model, start, self.fit_kwargs(counts))
        if self.clusters is None or counts is not None:
            return result
        result = clustered(self.adapter, result, self.clusters)
        inner: Result = getattr(result, "_results", result)
        inner.use_t = bool(self.spec.fit_kwargs.get("use_t"))
        return result

    def fit_kwargs(self, counts: FloatArray | None = None) -> dict[str, Any]:
        """Return the user's keywords for ``fit``, with the row-aligned ones on the rows in use."""
        keywords = dict(self.spec.fit_kwargs)
        if self.spec.cov_aligned:
            keywords["cov_kwds"] = keywords["cov_kwds"] | self._aligned(
                self.spec.cov_aligned, self._rows(counts)
            )
        return keywords

    def _rows(self, counts: FloatArray | None) -> IntArray | None:
        if counts is None:
            return None
        if "freq_weights" in self.spec.aligned or self.spec.sampling is not None:
            return np.flatnonzero(counts)
        return np.repeat(np.arange(counts.size), counts.astype(np.intp))

    def frame(self, columns: IntArray) -> pd.DataFrame:
        """Return some of the design's columns with their labels."""
        design = self.design
        names = [design.column_names[column] for column in columns]
        return pd.DataFrame(design.exog_of(columns), index=design.labels, columns=names, copy=False)

    def columns(self, mask: BoolArray) -> IntArray:
        """Return the design's columns that one mask of blocks holds."""
        return np.flatnonzero(self.design.column_masks(mask[None])[0])

    def result(self, mask: BoolArray, start: FloatArray | None = None) -> Result:
        """Fit one candidate as an ordinary result that predicts on new frames."""
        formula = self.design.formula(self.response, mask)
        model = self.build(self.frame(self.design.columns(formula)))
        self.design.attach(model, formula)
        result = self.fit(model, start)
        keep_rows_in_place(result, self.design.row_keywords(self.spec.aligned).values())
        return result

    def result_on_available_rows(self, mask: BoolArray) -> Result:
        """Fit one candidate on every row that it could use."""
        design = self.design.available(self.design.formula(self.response, mask), self.spec.keys)
        if (
            self.spec.sandwich
            and isinstance(self.spec.cluster, np.ndarray)
            and design.nobs > self.design.nobs
        ):
            raise AicextError(
                "The clusters are known only on the rows that were ranked on. Give cluster= to the call that "
                "has the formulas and the data, or leave rows= out."
            )
        (formula,) = design.formulas
        return replace(self, design=design, response=formula.response).result(design.mask(formula))

    def _aligned(self, keys: Mapping[str, str], rows: IntArray | None) -> dict[str, Any]:
        values = {keyword: self.design.argument(keyword, key) for keyword, key in keys.items()}
        return {
            keyword: value.copy() if rows is None else value.take(rows, axis=0)
            for keyword, value in values.items()
        }

    def _endog(
        self, rows: IntArray | None, simulated: FloatArray | None, index: pd.Index[Any] | None
    ) -> FloatArray | pd.Series[Any] | pd.DataFrame:
        response = self.design.responses[self.response]
        values = self.design.endog(self.response)
        if simulated is not None:
            values = self._as_given(simulated, values)
        values = values.copy() if rows is None else values[rows]
        if response.levels is not None:
            labels = pd.Categorical.from_codes(
                values.astype(np.intp), pd.Index(response.levels), response.ordered
            )
            return pd.Series(labels, index=index, name=response.names[0])
        if index is None:
            return values
        if values.ndim == 2:
            return pd.DataFrame(values, index=index, columns=list(response.names))
        return pd.Series(values, index=index, name=response.names[0])

    def _as_given(self, simulated: FloatArray, given: FloatArray) -> FloatArray:
        """Undo the coding that samplers use: successes for a binomial, and codes from 0 for labels."""
        if given.ndim == 2:
            return np.column_stack([simulated, given.sum(axis=1) - simulated])
        if self.regression is None or np.array_equal(self.regression.endog, given):
            return simulated
        if self.observations.trials is not None:
            return simulated / self.observations.trials
        return np.unique(given)[simulated.astype(np.intp)]
