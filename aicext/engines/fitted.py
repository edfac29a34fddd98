"""A result that the user fitted, as a candidate like any other."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import Environment, LeftSide, Term, fitted_response, fitted_terms
from aicext.engines.coefficients import read_estimates
from aicext.engines.protocol import CandidateSet, Estimates, Scores
from aicext.engines.spec import model_name
from aicext.errors import AicextError, quiet
from aicext.families.adapter import Adapter, Observations, adapter_for
from aicext.families.adapter.checks import RESTRICTED, check_near_maximum
from aicext.families.adapter.clustered import SURVEY
from aicext.families.adapter.records import LLF_TOLERANCE, distance
from aicext.families.adapter.registry import adapter_of
from aicext.families.adapter.stock import has_fixed_scale
from aicext.families.adapter.traits import row_traits
from aicext.families.adapter.weights import sampling_weights
from aicext.mle.rowwise import RowFit

NEGLIGIBLE_GAIN = 1e-3  # A gain in log likelihood that is not worth replacing the user's result for.


class FittedCandidate(CandidateSet):
    """One fitted result, finished if it is short of its maximum. Its only mask is `masks[0]`.

    A result that has no maximum, or cannot be taken to it, raises `FitError`.

    Attributes
    ----------
    likelihood : Likelihood
    finished : bool
        Whether the user's result was replaced by a copy with a higher likelihood.
    """

    masks = np.ones((1, 1), dtype=bool)

    def __init__(self, result: Result, environment: Environment = ()) -> None:
        self._result, self._adapter = result, adapter_of(result.model)
        # Read now: statsmodels computes these lazily, from state that the user can change.
        self.likelihood = self.adapter.likelihood(result)
        self._observations = self.adapter.fitted_observations(result)
        self._left = fitted_response(result.model, environment)
        self._given_llf = self.likelihood.llf - self.likelihood.shortfall
        self.finished = False
        if self.likelihood.shortfall > NEGLIGIBLE_GAIN:
            self.finish(None)
            check_near_maximum(result.model, self.likelihood, RESTRICTED)

    def finish(self, submodel: Result | None) -> None:
        """Replace the result by a copy at its maximum, or at a higher peak that `submodel` leads to."""
        with quiet():
            result = self.adapter.finish(self._result, submodel)
            if result is None:
                return
            likelihood = self.adapter.likelihood(result)
        if submodel is None or likelihood.llf > self.likelihood.llf + NEGLIGIBLE_GAIN:
            self._result, self.likelihood, self.finished = result, likelihood, True

    # Fitting

    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        rows = np.zeros(len(masks), dtype=np.intp)
        if counts is None:
            llf, k = np.array([self.likelihood.llf]), np.array([self.likelihood.k])
            return Scores(llf[rows], k[rows], np.full(len(masks), self.likelihood.status))
        maxima = self.row_fit.model.maximize(self.row_fit.params, counts=counts[None])
        return Scores(maxima.llf[rows], maxima.k[rows], maxima.status[rows])

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        if counts is not None:
            raise AicextError(
                "The coefficients of a result that was fitted elsewhere cannot be resampled. "
                "Give compare the formulas and the data instead."
            )
        return Estimates.join([self._estimates] * len(masks))

    @cached_property
    def _estimates(self) -> Estimates:
        return read_estimates(
            self._result, self.adapter, self.likelihood, self.adapter.covariance(self._result)
        )

    def result(self, mask: BoolArray) -> Result:
        return self._result

    def containing(self, masks: BoolArray | None) -> Result:
        return self._result

    # The model

    @property
    def adapter(self) -> Adapter:
        return self._adapter

    @property
    def model(self) -> Model:
        return self._result.model

    @property
    def model_name(self) -> str:
        return _model_name(self.model)

    @property
    def traits(self) -> tuple[str, ...]:
        return traits_of(self._result)

    @property
    def notes(self) -> tuple[str, ...]:
        # The notes begin with one for each flag. Those reach the table through `score`, so they are skipped.
        notes = self.likelihood.notes[int(self.likelihood.status).bit_count() :]
        gain = self.likelihood.llf - self._given_llf
        if self.finished and gain > LLF_TOLERANCE:
            notes += (f"its fit stopped {distance(gain)} below the maximum, and was finished",)
        return notes

    # The likelihood as a sum over rows

    @cached_property
    def row_fit(self) -> RowFit:
        """The fit as a sum over independent rows."""
        return self.adapter.rowwise(self._result)

    def rowwise(self, mask: BoolArray) -> RowFit:
        return self.row_fit

    def row_groups(self) -> IntArray | None:
        return getattr(self.row_fit.model, "groups", None)

    # The rows and the response

    @property
    def nobs(self) -> float:
        return self.likelihood.nobs

    @property
    def observations(self) -> Observations:
        return self._observations

    @property
    def left(self) -> LeftSide | None:
        return self._left

    def original(self) -> FloatArray:
        assert self.left is not None
        return np.asarray(self.left.original())

    def jacobian(self) -> FloatArray:
        assert self.left is not None
        return self.left.jacobian()

    def invert(self, values: FloatArray) -> FloatArray:
        assert self.left is not None
        return self.left.invert(values)

    # The terms

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of its formula; for a fit to arrays, one term per column."""
        terms = fitted_terms(self.model)
        if terms is not None:
            return terms
        names = self.adapter.column_names(self.model)
        return tuple(Term(name, frozenset({name} - {"const", "Intercept"})) for name in dict.fromkeys(names))

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return np.ones((len(masks), len(self.terms)), dtype=bool)

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return [self.name] * len(masks)

    @property
    def name(self) -> str:
        """Its formula, or else the name of its model."""
        return name_of(self._result)

    # Sampling weights, clusters and standard errors

    @property
    def sampled(self) -> bool:
        return sampling_weights(self.model) is not None

    @property
    def cov_type(self) -> str:
        return str(getattr(self._covariance_owner, "cov_type", "nonrobust"))

    def with_clusters(self, clusters: IntArray) -> FittedCandidate:
        if self.cov_type not in ("nonrobust", SURVEY):
            return self
        other = copy.copy(self)
        other._result = self.adapter.with_clusters(self._result, clusters)
        vars(other).pop("_estimates", None)
        return other

    @property
    def _covariance_owner(self) -> Result:
        return self.adapter.covariance_owner(self._result)

    def cov_groups(self) -> pd.DataFrame | None:
        result, seen = self._covariance_owner, self.observations
        groups = (getattr(result, "cov_kwds", None) or {}).get("groups")
        if groups is None:
            return None
        # statsmodels matches groups by position, to rows among which those of zero weight remain.
        columns = pd.DataFrame(np.asarray(groups))
        if seen.kept is None or len(columns) == len(seen.response):
            return columns
        return columns.loc[np.delete(seen.kept, getattr(result.model.data, "missing_row_idx", []))]


def _model_name(model: Model) -> str:
    # A class that has no adapter is refused later, under the label that is being made here.
    with suppress(AicextError):
        if name := adapter_for(type(model)).model_name(model):
            return name
    return model_name(type(model), getattr(model, "family", None))


def name_of(result: Result) -> str:
    """Return a result's formula, or else the name of its model."""
    model = result.model
    return str(getattr(model, "formula", None) or _model_name(model))


def traits_of(result: Result) -> tuple[str, ...]:
    """Return what may tell a result from others of the same name."""
    model = result.model
    traits, columns = [_model_name(model)], ""
    with suppress(AicextError):
        adapter = adapter_for(type(model))
        traits += adapter.fitted_traits(result)
        columns = " + ".join(adapter.column_names(model))
    traits += row_traits(model)
    if has_fixed_scale(result):
        traits.append(f"scale={result.scale:g}")
    if constraints := getattr(result, "k_constr", 0):
        traits.append(f"constraints={constraints:g}")
    if getattr(model, "formula", None) is None:
        traits.append(columns)
    return tuple(filter(None, traits))
