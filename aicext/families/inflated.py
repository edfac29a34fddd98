"""statsmodels' zero-inflated models: a count, or with some chance an extra zero (Lambert, 1992)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from statsmodels.discrete import count_model
from statsmodels.genmod.families import links

from aicext._utils.matrices import exceeds, restrict
from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.errors import check_choice
from aicext.families import _compat, counts
from aicext.families.adapter.copies import covariance_options_of
from aicext.families.adapter.covariance import observed_twin
from aicext.families.adapter.parameter_map import MappedPredictor, ParameterMap
from aicext.families.adapter.peak import RegressionPeak, null_llf
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.counts import CountAdapter
from aicext.families.glm.links import Link, invert
from aicext.mle.batch import Batch
from aicext.mle.density import Density, Predictors
from aicext.mle.jet import Curve, Jet, JetDensity
from aicext.mle.starts import MixtureDensity

_SHARES_OF_EXTRA_ZEROS = (0.05, 1.0)
_CLEAR_ERROR = 0.4  # A zero part is clear if its predictor has a smaller standard error on a typical row.
_POSITIVES_PER_PARAMETER = 15
_FITS_WORTH_A_SORT = 16
_LINKS = {"logit": links.Logit, "probit": links.Probit}


@dataclass(frozen=True)
class Inflated(JetDensity, MixtureDensity):
    """Predictors: the first of `base`, the chance of an extra zero through `link`, and the rest of `base`."""

    base: Density
    link: Link
    measure = "mass"
    fits_in_batches = True

    @property
    def rival_limit(self) -> Density | None:
        limit = self.base.rival_limit
        return None if limit is None else replace(self, base=limit)

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        inverse, (distinct, to_rows) = invert(self.link), _distinct_columns(eta[1].value)

        def through(curve: Callable[[FloatArray], Curve]) -> Jet:
            value, d1, d2 = map(to_rows, curve(distinct))
            return Jet.chain([eta[1]], value, lambda: ([d1], [[d2]]))

        ordinary = through(inverse.log_complement) + Jet.of(self.base, endog, [eta[0], *eta[2:]])
        if endog.all():
            return ordinary
        return ordinary.log_add(through(inverse.log_mean) + np.where(endog == 0, 0.0, -np.inf))

    def rows_apart(self, endog: FloatArray) -> BoolArray:
        return np.asarray(endog == 0)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self._guess(endog, 0.5)

    def _guess(self, endog: FloatArray, share: float) -> list[FloatArray]:
        """Return starting predictors on the guess that this share of the zeros are extra."""
        zero = endog == 0
        typical = endog[~zero].mean() if endog.any() else 0.0
        first, *others = self.base.start(np.where(zero, share * typical, endog), None)
        chance = share * (zero + zero.mean() + 0.02) / 2.1
        return [first, invert(self.link).predictor(chance), *others]

    def is_regular(self, batch: Batch, params: FloatArray) -> BoolArray:
        """Rival peaks share the zeros out differently, so none is expected where that share is well known."""
        curvature, span = restrict(batch.expand(params).curvature, batch.free), batch.spans[1]
        regular = np.asarray(np.isfinite(curvature).all(axis=(1, 2)))
        regular[regular] = exceeds(curvature[regular], 1e-6)
        cov = np.linalg.inv(curvature[regular])[:, span, span] * batch.free[regular, span, None]
        # The error matters little on rows whose chance of an extra zero is next to 0 or 1 anyway.
        log_chance = invert(self.link).log_mean(batch.predictors(params, slice(None))[1])[0]
        weighted = replace(batch, counts=batch.counts * np.exp(log_chance) * -np.expm1(log_chance))
        regular[regular] = (cov * weighted.gram(1)[regular]).sum(axis=(1, 2)) < _CLEAR_ERROR**2
        return regular

    def needs_few_starts(self, batch: Batch) -> BoolArray:
        """With a constant zero part, it takes a small sample to have peaks that two starts miss."""
        is_constant = batch.free[:, batch.spans[1]].sum(axis=1) <= 1
        positives = np.count_nonzero(batch.counts * batch.endog, axis=1)
        return np.asarray(is_constant & (positives >= _POSITIVES_PER_PARAMETER * batch.free.sum(axis=1)))

    def further_starts(self, batch: Batch, count: int) -> FloatArray:
        """Start from few extra zeros, from all, and then from random guesses of which zeros are extra."""
        shape = (len(batch), batch.endog.shape[1])
        endog, place = np.broadcast_to(batch.endog, shape), np.arange(len(batch)) % count
        zero, present = endog == 0, np.broadcast_to(batch.counts > 0, shape)
        # The seed is fixed, so that a model has one llf.
        rng = np.random.default_rng(count)
        draws, row_weights = rng.random((2, count, shape[1]))[:, place]
        share = np.append(_SHARES_OF_EXTRA_ZEROS, rng.random(count - 2) ** 2)[place, None]
        extra = zero & (
            draws <= np.maximum(share, np.where(zero & present, draws, 1).min(axis=1, keepdims=True))
        )

        # The zero part may take outright the zeros that lie beyond every positive count in some direction.
        # Least squares gives the direction in which the guessed zeros stand out.
        exog = batch.exogs[1]
        direction = batch.regress(1, extra.astype(np.float64)) @ exog.T
        edge = np.where(present & ~zero, direction, -np.inf).max(axis=1, keepdims=True)
        beyond = present & (direction > edge + 1e-9)
        gap = np.where(beyond, direction - edge, np.inf).min(axis=1, keepdims=True)
        steep = (beyond.any(axis=1) & (place >= 2) & (place % 4 > 0))[:, None]
        chance = np.where(extra, 0.9, 0.02 + 0.1 * share)
        rough = np.where(steep, 4 * (direction - edge) / gap - 2, invert(self.link).predictor(chance))
        extra = np.where(steep, beyond, extra)

        # The count part is fitted to the other rows, in some starts with most weight on a few of them.
        weights = np.where(extra, 1e-3, 1.0) * np.where((place % 3 == 2)[:, None], row_weights**4 + 1e-6, 1.0)
        ordinary = replace(batch, counts=batch.counts * weights)
        guesses = np.stack([self.base.start(own, None) for own in batch.endog], axis=1)
        offset = 0.0 if batch.offset is None else batch.offset
        shapes = [batch.regress(at, guess) for at, guess in enumerate(guesses[1:], 2)]
        return np.hstack([ordinary.regress(0, guesses[0] - offset), batch.regress(1, rough), *shapes])

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(invert(self.link).log_complement(eta[1])[0]) * self.base.mean([eta[0], *eta[2:]])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        counts = self.base.sample([eta[0], *eta[2:]], None, rng)
        return np.where(np.log(rng.random(counts.shape)) < invert(self.link).log_mean(eta[1])[0], 0.0, counts)


def _distinct_columns(values: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
    """Return a predictor of many fits without the rows that repeat others, and a lookup by row.

    A zero part of factors or whole numbers takes few values, so its link need be taken only for those.
    """
    if values.ndim == 2 and len(values) >= _FITS_WORTH_A_SORT:
        _, first, places = np.unique(values.sum(axis=0), return_index=True, return_inverse=True)
        if 2 * first.size < places.size and (values.take(first[places], axis=1) == values).all():
            return values.take(first, axis=1), lambda table: table.take(places, axis=1)
    return values, lambda table: table


class InflatedAdapter(CountAdapter):
    """The parameters of the inflation come first in ``params``, and then those of the count."""

    def specification(self, model: Model) -> Specification:
        keywords = counts.count_keywords(model)
        return Specification.of(model, exog_infl=model.exog_infl, inflation=model.inflation, **keywords)

    def parameter_map(self, spec: Specification) -> ParameterMap:
        check_choice("inflation", spec.setting("inflation"), _LINKS)
        base, inflation = super().parameter_map(spec), MappedPredictor.at(0, spec.second_design("exog_infl"))
        first, *shapes = (predictor.moved(inflation.places.size) for predictor in base.predictors)
        density = Inflated(base.density, _LINKS[spec.setting("inflation")]())
        return ParameterMap(density, base.endog, [first, inflation, *shapes])

    def construct(self, spec: Specification) -> Model:
        model = super().construct(spec)
        # The columns of a formula's zero part say in their names which part they are of.
        model.exog_names[:] = [name.replace("inflate_zero(", "zero(", 1) for name in model.exog_names]
        return model

    def first_column(self, model: Model) -> int:
        return int(model.k_inflate)

    def row_values(self, model: Model) -> dict[str, Any]:
        values = super().row_values(model)
        if "exog_infl" in values:
            values["exog_infl"] = model.model_infl.data.orig_exog
        return values

    def predict(
        self, result: Result, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        return super().predict(result, params, exog, {"exog_infl": np.ones((len(exog), 1)), **row_values})

    def covariance(self, result: Result) -> FloatArray:
        if "adjust_df" not in result.cov_kwds and result.cov_type != "nonrobust":
            # statsmodels records that key with every sandwich that it makes, so this one is the package's.
            return super().covariance(result)
        # statsmodels' Hessian lacks the block between the two parts.
        peak = self.peak_of(result)
        twin = observed_twin(peak.row_fit, covariance_options_of(result))
        jacobian = self.jacobian(result, peak)
        return np.asarray(jacobian @ twin.cov_params() @ jacobian.T)

    def result_at(self, model: Model, peak: RegressionPeak, fit_kwargs: Mapping[str, Any]) -> Result:
        result = super().result_at(model, peak, fit_kwargs)
        # For the summary, statsmodels would fit the null model with an optimiser that leaves the valid range.
        _compat.record(result, llnull=null_llf(peak.original))
        return result


register(count_model.ZeroInflatedPoisson, InflatedAdapter(counts.poisson))
register(count_model.ZeroInflatedNegativeBinomialP, InflatedAdapter(counts.negative_binomial_p))
register(count_model.ZeroInflatedGeneralizedPoisson, InflatedAdapter(counts.generalized_poisson))
