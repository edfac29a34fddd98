"""The predictions of one group's members, with their variances by the delta method.

Where the mean is a function of one linear predictor, the coefficients are all that is needed, and whole
batches of models are predicted at once. Any other model is fitted, and its adapter predicts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from aicext._utils.linalg import Basis, QRFactor
from aicext._utils.matrices import unique_rows
from aicext._utils.types import BoolArray, FloatArray, Result
from aicext.engines.coefficients import estimates_of
from aicext.errors import AicextError
from aicext.inference.aliasing import dependent, estimable
from aicext.inference.members import CELLS_KEPT, AveragedModels, EstimateBatch, spans, t_adjustment
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.smearing import Smearing
from aicext.mle.prediction import delta_variance, linear_variance, total_offset
from aicext.mle.status import Status

Mixtures: TypeAlias = Iterator[tuple[slice, Mixture]]

# x'Vx loses twice as many digits as the columns' condition number has.
_LARGEST_CONDITION = 1e6
_NEARLY_DEPENDENT = (
    "The columns are so nearly dependent that rounding would spoil these standard errors. "
    "Centre variables that lie far from zero, such as years, before taking powers and products."
)


class Predictor(ABC):
    """Predicts the mean of the left side from each of a group's members."""

    gives_mean = True
    """False for a third party's ``predict``, which may return the mean or something else."""

    def __init__(self, members: AveragedModels) -> None:
        self.members, self.regressors, self.candidates = members, members.regressors, members.group.candidates

    @abstractmethod
    def mixtures(self, exog: FloatArray, row_values: Mapping[str, FloatArray], errors: bool) -> Mixtures:
        """Yield spans of rows with mixtures of models, which together cover every member on every row.

        The mixtures have variances only if `errors` asks for them.
        """

    def residual_variance(self) -> float | None:
        """For normal linear models, return the weighted sum of (t/z)² times the variance of the errors."""
        return None

    def estimable(self, exog: FloatArray) -> BoolArray:
        """Tell on which rows no member's prediction depends on which aliased column it dropped."""
        members, known = self.members, np.ones(len(exog), dtype=bool)
        # Without a design there is one member, and its columns are quick to look at whatever its flags say.
        aliased = (members.status & Status.ALIASED > 0) | (self.candidates.design is None)
        aliased &= members.weights > np.finfo(float).eps
        if not (aliased.any() and members.columns.size):
            return known
        held = self.regressors.held(members.masks[aliased])[:, members.columns]
        for columns in unique_rows(held & dependent(self._factor))[0]:
            if columns.any():
                known &= estimable(self._factor.take(columns), exog[:, columns])
        return known

    @cached_property
    def _factor(self) -> QRFactor:
        return self.regressors.factor(self.members.columns)

    @cached_property
    def _ill_conditioned(self) -> bool:
        kept = self._factor.independent()
        scaled = (self._factor.uncentred / self._factor.norms)[:, kept]
        return bool(kept.any() and np.linalg.cond(scaled) > _LARGEST_CONDITION)


class LinkPredictor(Predictor):
    """For a mean that is a function of one linear predictor; with `smearing`, the mean of y behind g(y)."""

    def __init__(self, members: AveragedModels, smearing: Smearing | None = None) -> None:
        super().__init__(members)
        self._smearing = smearing

    def mixtures(self, exog: FloatArray, row_values: Mapping[str, FloatArray], errors: bool) -> Mixtures:
        offset = np.broadcast_to(total_offset(row_values), len(exog))
        is_linear = self._smearing is None and self.regressors.scale_name == "identity"
        if is_linear and not (errors and self._ill_conditioned):
            return self._from_averaged_coefficients(exog, offset, errors)
        return self._from_each_model(exog, offset, errors)

    def residual_variance(self) -> float | None:
        if self._smearing is not None or not self.regressors.is_linear:
            return None
        batches = (batch for batch, _ in self._batches())
        return float(sum(each.weights @ (each.t_adjustment * each.estimates.dispersion) for each in batches))

    def _batches(self) -> Iterator[tuple[EstimateBatch, FloatArray]]:
        """Yield each batch that has any weight, with its coefficients of the members' columns."""
        for batch in self.members.batches():
            if batch.weights.any():
                yield batch, batch.estimates.params[:, self.members.columns]

    @cached_property
    def _mean_params(self) -> FloatArray:
        total = np.sum([batch.weights @ params for batch, params in self._batches()], axis=0)
        return np.asarray(total / self.members.weights.sum())

    @cached_property
    def _covariances(self) -> FloatArray:
        """The between, within and adjusted sums of a `Mixture` of the coefficients, as three matrices."""
        columns = self.members.columns
        sums = np.zeros((3, columns.size, columns.size))
        for batch, params in self._batches():
            deviations = params - self._mean_params
            sums[0] += deviations.T * batch.weights @ deviations
            held = np.flatnonzero(batch.estimates.held[:, columns].any(axis=0))
            cov = batch.estimates.cov[:, columns[held, None], columns[held]]
            weights = [batch.weights, batch.weights * batch.t_adjustment]
            sums[1:, held[:, None], held] += np.tensordot(weights, cov, 1)
        return sums

    def _from_averaged_coefficients(self, exog: FloatArray, offset: FloatArray, errors: bool) -> Mixtures:
        """Under the identity link, averaging and predicting commute, so all members cost no more than one."""
        weight = np.asarray(self.members.weights.sum())
        for span in spans(len(exog), 3 * exog.shape[1]):
            mean = exog[span] @ self._mean_params + offset[span]
            sums = linear_variance(exog[span], self._covariances)[..., None] if errors else np.zeros((3, 1))
            yield span, Mixture(weight, mean[:, None], *sums)

    def _from_each_model(self, exog: FloatArray, offset: FloatArray, errors: bool) -> Mixtures:
        for batch, params in self._batches():
            variance_of = self._variance_of_predictors(batch) if errors else None
            to_mean = self._invert_link if self._smearing is None else self._smearing.of(params)
            for span in spans(len(exog), len(params) * (exog.shape[1] if errors else 1)):
                eta = params @ exog[span].T + offset[span]
                means, variances = to_mean(eta, variance_of(exog[span]) if variance_of else None)
                variances = None if variances is None else variances[..., None]
                yield span, Mixture.of(batch.weights, batch.t_adjustment, means[..., None], variances)

    def _invert_link(
        self, eta: FloatArray, variances: FloatArray | None
    ) -> tuple[FloatArray, FloatArray | None]:
        """Turn linear predictors and their variances into means and theirs."""
        link = self.regressors.link
        assert link is not None
        if variances is not None:
            # Some of statsmodels' links differentiate numerically, and only along one axis.
            variances = variances * np.reshape(link.inverse_deriv(eta.ravel()), eta.shape) ** 2
        return link.inverse(eta), variances

    def _variance_of_predictors(self, batch: EstimateBatch) -> Callable[[FloatArray], FloatArray]:
        """Return a function from new columns to the variances of the linear predictors, (models, rows)."""
        columns = self.members.columns
        if not self._ill_conditioned:
            return partial(linear_variance, cov=batch.estimates.cov[:, columns[:, None], columns])
        if self.candidates.design is None or not self.candidates.in_memory:
            raise AicextError(_NEARLY_DEPENDENT)
        exog = self.candidates.regressors().exog(columns)
        refits = [(held, *self._orthogonal_fit(exog, held)) for held in batch.estimates.held[:, columns]]
        return lambda new: np.array(
            [linear_variance(basis.apply(new[:, held]), cov) for held, basis, cov in refits]
        )

    def _orthogonal_fit(self, exog: FloatArray, held: BoolArray) -> tuple[Basis, FloatArray]:
        """Refit one member on an orthogonal basis of its columns, where its covariance keeps its digits."""
        basis = self._factor.take(held).basis
        estimates, rank = self.candidates.estimates_on(basis.apply(exog[:, held])), basis.kept.size
        assert estimates is not None
        return basis, estimates.cov[0, :rank, :rank] * self.members.overdispersion


class ResultPredictor(Predictor):
    """For any other model: each member is fitted, and its adapter predicts."""

    def __init__(self, members: AveragedModels) -> None:
        super().__init__(members)
        predicts = self.candidates.adapter.predicts(self.candidates.model)
        if predicts is None:
            raise AicextError(
                f"Predictions of {self.candidates.model_name} cannot be averaged: it is not known "
                "to predict the mean of each row from that row alone. Predict from .result(i), and weigh by "
                ".table['weight']."
            )
        self.gives_mean = predicts == "mean"
        self._results: dict[int, Result] = {}

    def mixtures(self, exog: FloatArray, row_values: Mapping[str, FloatArray], errors: bool) -> Mixtures:
        members, adapter, outcomes = (
            self.members,
            self.candidates.adapter,
            max(len(self.regressors.outcomes), 1),
        )
        names = pd.Index([self.regressors.names[column] for column in members.columns])
        # A user's class may refuse NaN. The caller blanks these rows afterwards.
        exog = np.where(np.isnan(exog), 0, exog)
        for place in np.flatnonzero(members.weights > np.finfo(float).eps / len(members.ranking)):
            result = self._result(int(place))
            held = names.get_indexer(pd.Index(adapter.column_names(result.model)))
            adjustment = t_adjustment(estimates_of(result, adapter).df_resid)
            params = np.asarray(result.params, dtype=np.float64).ravel(order="F")
            cov = adapter.covariance(result) if errors else None
            for span in spans(len(exog), held.size + params.size * outcomes):
                new = exog[span][:, held], {keyword: values[span] for keyword, values in row_values.items()}
                mean = adapter.predict(result, params, *new)
                if mean.shape[1] != outcomes:
                    raise AicextError(f"{type(result.model).__name__}.predict must give one number per row.")
                variance = None if cov is None else self._variance(result, params, cov, *new)[None]
                yield span, Mixture.of(members.weights[[place]], adjustment, mean[None], variance)

    def _result(self, place: int) -> Result:
        """Fit a member, and keep it for the next prediction if the results so far are small."""
        if place in self._results:
            return self._results[place]
        result = self.candidates.result(self.members.masks[place])
        if (place + 1) * len(result.model.endog) * (self.members.columns.size + 8) <= CELLS_KEPT:
            self._results[place] = result
        return result

    def _variance(
        self,
        result: Result,
        params: FloatArray,
        cov: FloatArray,
        exog: FloatArray,
        row_values: Mapping[str, FloatArray],
    ) -> FloatArray:
        """Return the variances of one member's means: the adapter's own, or else by finite differences."""
        adapter = self.candidates.adapter
        variance = adapter.prediction_variance(result, exog, row_values)
        if variance is None:
            if self._ill_conditioned:
                raise AicextError(_NEARLY_DEPENDENT)
            # A coefficient of exactly 0 was dropped as aliased, and its variance may be NaN.
            cov = np.where((params == 0) | (params == 0)[:, None], 0, cov)
            variance = delta_variance(lambda at: adapter.predict(result, at, exog, row_values), params, cov)
        return variance * self.members.overdispersion
