"""statsmodels' HurdleCountModel: one count decides whether the response is 0, and another its size."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from statsmodels.discrete import truncated_model

from aicext._utils.types import FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, check_choice
from aicext.families import _compat, counts
from aicext.families.adapter.parameter_map import ParameterMap, ParameterMapAdapter
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.traits import keywords_in_words
from aicext.families.counts import count_map
from aicext.families.glm import densities as glm
from aicext.families.truncated import Truncated
from aicext.mle.density import Density, Predictors
from aicext.mle.jet import Jet, JetDensity

_Predictor = TypeVar("_Predictor")
_ZERO = np.zeros(1)
_LARGE_ALPHA = 30.0


@dataclass(frozen=True)
class Hurdle(JetDensity):
    """The response is 0 if the count `zero_part` is, and otherwise is `positive` (Mullahy, 1986).

    Predictors: the first of `positive`, all those of `zero_part`, and then any dispersion of `positive`.
    With `shared_terms`, both parts have the formula's terms; otherwise the zero part has columns of its own.
    """

    positive: Truncated
    zero_part: Density
    zero_shapes: int
    shared_terms: bool = True
    measure = "mass"
    fits_in_batches = True

    @property
    def n_equations(self) -> int:
        return 2 if self.shared_terms else 1

    @property
    def rival_limit(self) -> Density | None:
        limit = self.positive.base.rival_limit
        return None if limit is None else replace(self, positive=replace(self.positive, base=limit))

    @property
    def several_peaks(self) -> bool:
        # In the zero part alpha only bends the link. That may fit better at both ends than between them.
        return self.zero_shapes > 0 or self.positive.several_peaks

    def _split(self, eta: Sequence[_Predictor]) -> tuple[list[_Predictor], list[_Predictor]]:
        end: int = 2 + self.zero_shapes
        return [eta[0], *eta[end:]], list(eta[1:end])

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        positive, zero_part = self._split(eta)
        zero = Jet.of(self.zero_part, _ZERO, zero_part)
        return zero.where(
            endog == 0, zero.log_complement() + self.positive.terms(np.maximum(endog, 1), positive)
        )

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        positive = self.positive.start(
            np.where(endog > 0, endog, endog.sum() / max(np.count_nonzero(endog), 1)), None
        )
        zero_part = self.zero_part.start(np.minimum(endog, 1) * 1.5, None)
        return [positive[0], *zero_part, *positive[1:]]

    def own_predictor(self, endog: FloatArray, weights: FloatArray | None) -> FloatArray:
        return np.where(endog > 0, self.positive.own_predictor(endog, None), self.start(endog, None)[0])

    def rival_start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        """Give the zero part a large alpha, and the means at which a Poisson's chances of a 0 are kept."""
        rough = self.start(endog, weights)
        if self.zero_shapes:
            rough[1] = np.log(np.expm1(_LARGE_ALPHA * np.exp(rough[1])) / _LARGE_ALPHA)
            rough[2] = np.full(endog.shape, np.log(_LARGE_ALPHA))
        return rough

    def mean(self, eta: Predictors) -> FloatArray:
        positive, zero_part = self._split(eta)
        return -np.expm1(self.zero_part.logpdf(_ZERO, zero_part, None)) * self.positive.mean(positive)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        positive, zero_part = self._split(eta)
        counts = self.positive.sample(positive, None, rng)
        return np.where(
            np.log(rng.random(counts.shape)) < self.zero_part.logpdf(_ZERO, zero_part, None), 0.0, counts
        )


class TwoPartHurdleModel(truncated_model.HurdleCountModel):  # type: ignore[misc]
    """statsmodels' hurdle model, with the columns `exog_infl` in its zero part in place of `exog`.

    It is the plain hurdle model of both sets of columns, with each part's coefficients of the other's
    columns held at 0. That model computes the likelihood and the predictions.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_infl: Any,
        dist: str = "poisson",
        zerodist: str = "poisson",
        p: float = 2,
        pzero: float = 2,
    ) -> None:
        self._settings = {"dist": dist, "zerodist": zerodist, "p": p, "pzero": pzero}
        super().__init__(endog, exog, **self._settings)
        self.exog_infl, self.orig_exog_infl = np.asarray(exog_infl, dtype=np.float64), exog_infl
        self.model1 = self._plain(self.exog_infl).model1

    def _plain(self, exog: FloatArray) -> Model:
        model = truncated_model.HurdleCountModel(self.endog, exog, **self._settings)
        _compat.mend_chance_of_a_positive_count(model.model1, model.model2)
        return model

    @cached_property
    def _joint(self) -> Model:
        return self._plain(np.hstack([self.exog, self.exog_infl]))

    @property
    def _places(self) -> IntArray:
        """Where this model's parameters stand among those of `_joint`."""
        width, both = self.exog.shape[1], self._joint.exog.shape[1]
        zero_shapes, shapes = self._joint.k_extra1, self._joint.k_extra2
        end = 2 * both + zero_shapes
        return np.append(np.arange(width, both + zero_shapes + width), np.arange(end, end + shapes))

    def _padded(self, params: Any) -> FloatArray:
        joint = self._joint
        # statsmodels differentiates predictions with complex parameters.
        padded = np.zeros(
            2 * joint.exog.shape[1] + joint.k_extra1 + joint.k_extra2, np.result_type(params, 1.0)
        )
        padded[self._places] = params
        return padded

    def loglike(self, params: Any) -> Any:
        return self._joint.loglike(self._padded(params))

    def score_obs(self, params: Any) -> Any:
        return self._joint.score_obs(self._padded(params))[:, self._places]

    def hessian(self, params: Any) -> Any:
        return self._joint.hessian(self._padded(params))[np.ix_(self._places, self._places)]

    def predict(
        self, params: Any, exog: Any = None, exog_infl: Any = None, which: str = "mean", y_values: Any = None
    ) -> Any:
        """Predict as ``HurdleCountModel`` does, given the columns of both parts."""
        if exog is not None and exog_infl is None:
            raise AicextError("New rows need the columns of the zero part too. Pass them as exog_infl=.")
        columns = [self.exog if exog is None else exog, self.exog_infl if exog_infl is None else exog_infl]
        return self._joint.predict(
            self._padded(params), np.column_stack(columns), which=which, y_values=y_values
        )


class HurdleResults(counts.DeltaPrediction, truncated_model.HurdleCountResults):  # type: ignore[misc]
    """The results of a hurdle model."""


class HurdleAdapter(ParameterMapAdapter):
    """The parameters of the zero part come first in ``params``, and then those of the positive part."""

    def specification(self, model: Model) -> Specification:
        keywords = {"exog_infl": getattr(model, "exog_infl", None)}
        for dist, power, part in (("zerodist", "pzero", model.model1), ("dist", "p", model.model2)):
            keywords[power] = counts.count_keywords(part).get("p")
            keywords[dist] = "poisson" if keywords[power] is None else "negbin"
        return Specification.of(model, **keywords)

    def keywords(self, model_class: type) -> list[str]:
        is_plain = model_class is truncated_model.HurdleCountModel
        return super().keywords(model_class) + ["exog_infl"] * is_plain

    def construct(self, spec: Specification) -> Model:
        plain = truncated_model.HurdleCountModel
        if spec.model_class in (plain, TwoPartHurdleModel):
            spec = replace(spec, model_class=TwoPartHurdleModel if "exog_infl" in spec.keywords else plain)
        return super().construct(spec)

    def checked(self, spec: Specification) -> Specification:
        spec = super().checked(spec)
        if spec.offset is not None:
            raise AicextError(
                "statsmodels' HurdleCountModel has no offset or exposure. Use a zero-inflated model."
            )
        if spec.keywords.get("pzero", 2) != 2:
            raise AicextError("statsmodels' HurdleCountModel ignores pzero. Leave it out.")
        return spec

    def parameter_map(self, spec: Specification) -> ParameterMap:
        own = spec.numbers("exog_infl")
        zero = _part(spec if own is None else replace(spec, exog=own), "zerodist", "pzero")
        positive = _part(spec, "dist", "p")
        first, *shapes = (predictor.moved(zero.places.size) for predictor in positive.predictors)
        density = Hurdle(Truncated(positive.density), zero.density, len(zero.predictors) - 1, own is None)
        return ParameterMap(density, zero.endog, [first, *zero.predictors, *shapes])

    def check_result(self, result: Result) -> None:
        """Check nothing: the result records the objective of its zero part alone."""

    def traits(self, model: Model) -> tuple[str, ...]:
        parts = {"zerodist": model.model1.model_main, "dist": model.model2.model_main}
        return tuple(
            " ".join([f"{keyword}={type(part).__name__}", *keywords_in_words(counts.count_keywords(part))])
            for keyword, part in parts.items()
        )

    def first_column(self, model: Model) -> int:
        # A fit puts the names of the zero part before those of the columns.
        return _zero_size(model) if len(model.exog_names) > model.exog.shape[1] else 0

    def scale_name(self, model: Model) -> str:
        return "HurdleCountModel"

    def row_values(self, model: Model) -> dict[str, Any]:
        # Even a lone intercept counts here, since without it the zero part would have the formula's terms.
        return {"exog_infl": model.orig_exog_infl} if isinstance(model, TwoPartHurdleModel) else {}

    def parameter_names(self, result: Result) -> list[str]:
        # statsmodels' own fit numbers the coefficients x1, x2, ..., whatever the columns are called.
        return _parameter_names(result.model, list(self.column_names(result.model)))

    def predict(
        self, result: Result, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        # statsmodels' own means are wrong for p = 1, and too rough to differentiate where alpha is near 0.
        return self.map_of(result.model).means(params, exog, row_values)

    def result_without_fit(self, model: Model, params: FloatArray) -> Result:
        """Join the results of both parts, as the class's ``fit`` does after it has fitted each."""
        _compat.mend_chance_of_a_positive_count(model.model1, model.model2)
        width, split = model.exog.shape[1], _zero_size(model)
        zero = _compat.result_without_fit(model.model1, params[:split])
        count = _compat.result_without_fit(model.model2, params[split:])
        joined = copy.copy(_compat.unwrapped(zero))
        _compat.forget(joined)
        joined.model, joined.params, joined.df_model = model, params, zero.df_model + count.df_model
        model.k_extra = model.k_extra1 + model.k_extra2 + 1
        first = self.first_column(model)
        model.data.xnames = _parameter_names(model, model.data.xnames[first : first + width])
        return model.result_class_wrapper(HurdleResults(model, joined, zero, count))


def _part(spec: Specification, dist: str, power: str) -> ParameterMap:
    """Return the map of the part whose distribution and power are chosen by these two keywords."""
    check_choice(dist, spec.setting(dist), ("poisson", "negbin"))
    is_poisson = spec.setting(dist) == "poisson"
    return count_map(spec, glm.Poisson() if is_poisson else counts.NegativeBinomialP(spec.setting(power)))


def _parameter_names(model: Model, columns: list[str]) -> list[str]:
    zero = columns
    if isinstance(model, TwoPartHurdleModel):
        zero = list(map(str, getattr(model.orig_exog_infl, "columns", model.model1.exog_names)))
    # The columns of a formula's zero part say in their names which part they are of.
    zero = [name if name.startswith("zero(") else f"zm_{name}" for name in zero + ["alpha"] * model.k_extra1]
    return zero + columns + ["alpha"] * model.k_extra2


def _zero_size(model: Model) -> int:
    """Count the parameters of the zero part."""
    return int(model.model1.exog.shape[1] + model.k_extra1)


register(truncated_model.HurdleCountModel, HurdleAdapter())
register(TwoPartHurdleModel, HurdleAdapter())
