"""One family of ``scipy.stats`` as a model of a sample: what `all_distributions` fits."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError, lacking
from aicext.families.adapter import Observations, checks, register
from aicext.families.adapter.covariance import inverse
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.distributions.catalogue import CATALOGUE
from aicext.families.distributions.family import DistributionFamily
from aicext.families.distributions.likelihood import SampleRegression
from aicext.families.distributions.numerical import NumericalFamily
from aicext.families.distributions.sample import FittedDistribution, Sample
from aicext.families.distributions.support import check_support, fixed_ends, is_count_family, parameter_names
from aicext.mle.differences import jacobian
from aicext.mle.regression import Regression
from aicext.mle.status import Status
from aicext.models.adapter import RowwiseAdapter
from aicext.models.base import RowwiseModel
from aicext.models.inputs import Inputs
from aicext.models.parameters import Maximum, Parameters, Shape
from aicext.models.results import RowwiseResults

_NO_REGRESSORS = "A distribution has no regressors. Use get_distribution(), with its mean() or ppf()."

_SCIPY_DEFAULTS = {"loc": 0.0, "scale": 1.0}


class _SciPyParameters(Parameters):
    """`params` are SciPy's own, and the conditioned parameters are the predictors of a family."""

    family: DistributionFamily

    @np.errstate(all="ignore")
    def from_conditioned(self, conditioned: FloatArray) -> FloatArray:
        keywords = self.family.keywords(list(conditioned))
        return np.array([keywords[name] for name in self.family.names], dtype=np.float64)

    @np.errstate(all="ignore")
    def jacobian(self, conditioned: FloatArray) -> FloatArray:
        steps = np.maximum(np.array(self.family.units(list(conditioned))), 1e-4 * np.abs(conditioned))
        derivatives = jacobian(self.from_conditioned, conditioned, np.diag(steps), 1e-5) / steps
        return np.where(np.isfinite(derivatives), derivatives, 0.0)


class DistributionResults(RowwiseResults):
    """The fit of one family. `params` holds the estimated parameters, under SciPy's names."""

    fittedvalues = resid = lacking(_NO_REGRESSORS)

    def get_prediction(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, as `predict` does."""
        raise AicextError(_NO_REGRESSORS)

    def get_distribution(self) -> Any:
        """Return the fitted distribution, frozen. If it was scored on whole numbers, it is not rounded."""
        return self.model._family.frozen(self._conditioned_params)

    @np.errstate(over="ignore", invalid="ignore")
    def _to_params(self, conditioned_cov: FloatArray) -> FloatArray:
        # SciPy's parameters can be so large that their variances overflow.
        return super()._to_params(conditioned_cov)

    def _fit_statistics(self) -> dict[str, str]:
        return {"Distribution": self.model.name, **super()._fit_statistics()}

    def _remarks(self) -> list[str]:
        fixed = ", ".join(f"{name} = {value:g}" for name, value in self.model.fixed.items())
        return [f"Fixed, and not counted in k: {fixed}."] * bool(fixed) + super()._remarks()


class DistributionModel(RowwiseModel):
    """Independent values from one SciPy family.

    Attributes
    ----------
    sample : Sample
    distribution : rv_continuous or rv_discrete
    fixed : dict
        The parameters that are not estimated: those given, and those that keep the support in place.
    name : str
        SciPy's name, and whether the values are taken as rounded or censored.
    """

    results_class = DistributionResults
    _weights_keyword = "freq_weights"

    def __init__(self, inputs: Inputs, sample: Sample, distribution: Any, given: Mapping[str, float]) -> None:
        self.sample, self.distribution = sample, distribution
        self.fixed = fixed_ends(distribution, sample) | dict(given)
        check_support(distribution, self.fixed, sample)
        names = tuple(name for name in parameter_names(distribution) if name not in self.fixed)
        family = CATALOGUE.get(type(distribution))
        if family is None or family.names != names or self.fixed.items() - _SCIPY_DEFAULTS.items():
            family = NumericalFamily.centred_on_peak(distribution, self.fixed, sample)
        self._family = family
        self._rounded = sample.discrete and not is_count_family(distribution)
        self.name = distribution.name + ", rounded" * self._rounded + ", censored" * sample.censored
        super().__init__(inputs, sample.values, shapes=tuple(map(Shape, names)), fixed="distribution")
        self._data_attr += ["sample"]

    def _count(self, n_equations: int, shapes: tuple[Shape, ...]) -> None:
        super()._count(n_equations, shapes)
        self._parameters = _SciPyParameters(self._parameters.basis, n_equations, shapes)
        self._parameters.family = self._family

    def _regression(self, columns: FloatArray) -> Regression:
        sample, family = self.sample, self._family
        plain = None if sample.censored or self._rounded else family.regression(sample.values, sample.freq)
        return plain or SampleRegression.of(family, sample)

    @cached_property
    def _conditioned(self) -> Regression:
        return self._likelihood

    def _maximize(self, start: FloatArray | None) -> Maximum:
        if start is None and (self.sample.censored or self._rounded) and (thinned := self.sample.thinned()):
            rough = SampleRegression.of(self._family, thinned).maximize()
            start = rough.params[0] if rough.status[0] == Status.OK else None
        return super()._maximize(start)

    def _why_no_maximum(self, status: np.uint8) -> str:
        if status & Status.PERFECT_FIT:
            return (
                "its likelihood is unbounded, since its density can grow without limit at some of the values"
            )
        return (
            "no maximum of its likelihood was found, as when values are tied or an end of its support runs "
            "into them"
        )

    def _inverse_information(self, conditioned: FloatArray) -> FloatArray:
        hessian = self._conditioned.hessian(conditioned)
        return inverse(-hessian) if np.isfinite(hessian).all() else np.full(hessian.shape, np.nan)

    def _units(self, conditioned: FloatArray) -> FloatArray:
        return np.array(self._family.units(list(conditioned)), dtype=np.float64)

    def predict(self, params: ArrayLike, exog: ArrayLike | None = None) -> FloatArray:
        """Refuse: there are no regressors to predict from."""
        raise AicextError(_NO_REGRESSORS)

    def _condition(self, params: ArrayLike) -> FloatArray:
        raise AicextError("A distribution's fit finds its own starts. Leave start_params out.")

    def loglikeobs(self, params: ArrayLike) -> FloatArray:
        """Return each value's log likelihood, times its frequency weight."""
        keywords = self.fixed | dict(zip(self._family.names, self._checked(params), strict=True))
        family = NumericalFamily.centred_on_peak(self.distribution, keywords, self.sample)
        return SampleRegression.of(family, self.sample).loglikeobs(np.zeros(0)) * self.sample.freq

    # Exact derivatives exist only in the family's own predictors, so these are statsmodels' differences.
    score_obs = GenericLikelihoodModel.score_obs
    hessian = GenericLikelihoodModel.hessian


class DistributionAdapter(FittedOnlyAdapter, RowwiseAdapter):
    """A distribution has no columns and no coefficients, and is compared by the sample as it was given."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        sample, rows = model.sample, model._rows
        return Observations(
            np.column_stack([sample.lower, sample.upper]) if sample.censored else sample.values,
            "mass" if sample.discrete else "density",
            rows.labels,
            None if (sample.freq == 1).all() else sample.freq,
            kept=None if rows.positions is None else np.isin(np.arange(rows.total), rows.positions),
            ordered=not sample.censored,
        )

    def fitted_distribution(self, result: Result) -> FittedDistribution:
        return FittedDistribution(result.get_distribution(), result.model.sample)

    def model_name(self, model: Model) -> str:
        return str(model.name)

    def traits(self, model: Model) -> tuple[str, ...]:
        return tuple(f"{name}={value:g}" for name, value in model.fixed.items())

    def nests(self, result: Result, submodel: Result) -> bool:
        return False

    def column_names(self, model: Model) -> tuple[str, ...]:
        return ()

    def scale_name(self, model: Model) -> str:
        return str(model.distribution.name)

    def predicts(self, model: Model) -> None:  # type: ignore[override]
        return None


register(DistributionModel, DistributionAdapter())
