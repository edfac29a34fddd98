"""A quantity under each of one group's members, with its variance by the delta method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import TypeAlias

import numpy as np

from aicext._utils.linalg import Basis, QRFactor
from aicext._utils.matrices import unique_rows
from aicext._utils.types import BoolArray, FloatArray, Result
from aicext.engines.coefficients import estimates_of
from aicext.errors import AicextError
from aicext.families.glm.links import invert
from aicext.inference.aliasing import dependent, estimable
from aicext.inference.members import CELLS_KEPT, AveragedModels, EstimateBatch, t_adjustment
from aicext.inference.prediction.fits import ExpandedFits, LinkFits, ResultFits
from aicext.inference.prediction.linearized import Linearized
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.quantity import GroupQuantity
from aicext.inference.prediction.scale import CommonScale
from aicext.mle.prediction import linear_variance
from aicext.mle.status import Status

Mixtures: TypeAlias = Iterator[tuple[slice, Mixture]]

# x'Vx loses twice as many digits as the columns' condition number has.
_LARGEST_CONDITION = 1e6
_NEARLY_DEPENDENT = (
    "The columns are so nearly dependent that rounding would spoil these standard errors. "
    "Centre variables that lie far from zero, such as years, before taking powers and products."
)
# Beyond this many predictions, means over rows come from a series wherever that is accurate.
_MOST_PREDICTIONS = 1 << 26
# The most that the weighted mean square of the steps in the linear predictor may be, over the models that
# use the series. The relative error of a standard error is about half of it at worst.
_SERIES_MEAN_SQUARE = 1e-3


class Predictor(ABC):
    """Computes a quantity under each of a group's members."""

    def __init__(self, members: AveragedModels) -> None:
        self.members, self.regressors, self.candidates = members, members.regressors, members.group.candidates

    @abstractmethod
    def mixtures(self, quantity: GroupQuantity, errors: bool) -> Mixtures:
        """Yield spans of entries with mixtures of models, which together cover every member and entry.

        The mixtures have variances only if `errors` asks for them.
        """

    def residual_variance(self) -> float | None:
        """For normal linear models, return the weighted sum of (t/z)² times the variance of the errors."""
        return None

    def estimable(self, quantity: GroupQuantity) -> BoolArray:
        """Mark the entries that do not depend on which aliased column any member dropped."""
        known = self._estimable_by_columns(quantity)
        if (absorbed := self.regressors.absorbed) is not None:
            known &= quantity.where_all(lambda rows: absorbed.redundancy().estimable(rows.levels))
        return known

    def _estimable_by_columns(self, quantity: GroupQuantity) -> BoolArray:
        members = self.members
        # Without a design there is one member, and its columns are quick to look at whatever its flags say.
        aliased = (members.status & Status.ALIASED > 0) | (self.candidates.design is None)
        aliased &= members.weights > np.finfo(float).eps
        if not (aliased.any() and members.columns.size):
            return np.ones_like(quantity.complete)
        held = self.regressors.held(members.masks[aliased])[:, members.columns]
        sets = [columns for columns in unique_rows(held & dependent(self._factor))[0] if columns.any()]
        factors = list(map(self._factor.take, sets))

        def test(exog: FloatArray) -> BoolArray:
            known = np.ones(len(exog), dtype=bool)
            for columns, factor in zip(sets, factors, strict=True):
                known &= estimable(factor, exog[:, columns])
            return known

        return quantity.where_all(lambda rows: test(rows.exog))

    @cached_property
    def _factor(self) -> QRFactor:
        return self.regressors.factor(self.members.columns)

    @cached_property
    def _ill_conditioned(self) -> bool:
        kept = self._factor.independent()
        if self.regressors.absorbed is None:
            scaled = (self._factor.uncentred / self._factor.norms)[:, kept]
        else:
            # Rows are then centred before they meet a covariance, so only the columns' spread counts.
            kept = kept & self._factor.centred.any(axis=0)
            scaled = self._factor.centred[:, kept] / np.linalg.norm(self._factor.centred[:, kept], axis=0)
        return bool(kept.any() and np.linalg.cond(scaled) > _LARGEST_CONDITION)


class LinkPredictor(Predictor):
    """For a mean that is a function of one linear predictor. The members are group `place` of `scale`."""

    def __init__(self, members: AveragedModels, scale: CommonScale, place: int) -> None:
        super().__init__(members)
        self._scale, self._place = scale, place

    def mixtures(self, quantity: GroupQuantity, errors: bool) -> Mixtures:
        is_linear = self._scale.is_linear(self._place) and quantity.quantity.kind == "difference"
        if is_linear and not (errors and self._ill_conditioned):
            return self._from_averaged_coefficients(quantity, errors)
        return self._from_each_model(quantity, errors)

    def residual_variance(self) -> float | None:
        if self._scale.is_smeared(self._place) or not self.regressors.is_linear:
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

    def _from_averaged_coefficients(self, quantity: GroupQuantity, errors: bool) -> Mixtures:
        """Averaging commutes with a linear function, so all members cost no more than one."""
        weight, weights = np.asarray(self.members.weights.sum()), self.members.weights
        of_levels = []
        if errors and self.regressors.absorbed is not None:
            adjustment = np.concatenate([batch.t_adjustment for batch in self.members.batches()])
            of_levels = [
                self._of_levels(self.members.masks, each) for each in (weights, weights * adjustment)
            ]
        for span, values in quantity.evaluate(LinkFits(self._mean_params[None], None, errors)):
            sums = (
                values.variance(partial(linear_variance, cov=self._covariances))
                if errors
                else np.zeros((3, 1))
            )
            for place, added in enumerate(of_levels, start=1):
                sums[place] = np.maximum(sums[place] + added(values), 0)
            yield span, Mixture(weight, values.value[0], *sums)

    def _of_levels(self, masks: BoolArray, weights: FloatArray) -> Callable[[Linearized], FloatArray]:
        """Return what an absorbed factor's effects add to a weighted sum of some members' variances."""
        absorbed = self.regressors.absorbed
        assert absorbed is not None
        covariance = cache(partial(absorbed.level_covariance, masks, weights, self.members.columns))

        def added(values: Linearized) -> FloatArray:
            assert values.by_level is not None
            if not values.by_level.count_nonzero():
                return np.zeros((1, 1))  # A comparison within levels owes them nothing.
            return covariance().added_variance(values.by_level, values.gradient()[0, :, 0])[:, None]

        return added

    def _from_each_model(self, quantity: GroupQuantity, errors: bool) -> Mixtures:
        for batch, params in self._batches():
            for models, fits in self._fits(quantity, params, batch.weights, errors):
                weights, adjustment = batch.weights[models], batch.t_adjustment[models]
                quadratic_form = self._quadratic_form(batch, models) if errors else None
                of_levels = None
                if errors and self.regressors.absorbed is not None:
                    of_levels = self._of_levels(self.members.masks[batch.span][models], np.ones(1))
                for span, values in quantity.evaluate(fits):
                    variances = values.variance(quadratic_form) if quadratic_form else None
                    if of_levels and variances is not None:
                        variances = np.maximum(variances + of_levels(values), 0)
                    yield span, Mixture.of(weights, adjustment, values.value, variances)

    def _fits(
        self, quantity: GroupQuantity, params: FloatArray, weights: FloatArray, errors: bool
    ) -> Iterator[tuple[BoolArray, LinkFits]]:
        """Split the models of a batch that have weight into those that a series serves, and the others."""
        scale, place, exact = self._scale, self._place, weights > 0
        if errors and self.regressors.absorbed is not None:
            # Each has a sparse gradient of its own, so they go one at a time.
            for model in np.flatnonzero(weights > np.finfo(float).eps / len(self.members.rows)):
                own = params[[model]]
                yield np.arange(len(params)) == model, LinkFits(own, scale.inverse(place, own), errors)
            return
        if self._is_worth_a_series(quantity):
            centre = np.average(params, axis=0, weights=weights)
            risks = weights * quantity.mean_squares(params - centre)
            order, near = np.argsort(risks), exact.copy()
            near[order] &= risks[order].cumsum() <= _SERIES_MEAN_SQUARE * len(params) / len(self.members.rows)
            if near.any():
                yield near, ExpandedFits(params[near], scale.inverse(place, params[near]), errors, centre)
            exact &= ~near
        if exact.any():
            yield exact, LinkFits(params[exact], scale.inverse(place, params[exact]), errors)

    def _is_worth_a_series(self, quantity: GroupQuantity) -> bool:
        """Tell whether means over rows are costly, and under a link on whose scale 1 is a large step."""
        settings, members = quantity.quantity.settings, len(self.members.rows)
        if quantity.quantity.groups is None or self._scale.is_linear(self._place):
            return False
        costly = members * len(settings) * len(settings[0][0]) > _MOST_PREDICTIONS
        return costly and invert(self.regressors.link).unitless and not self._ill_conditioned

    def _quadratic_form(self, batch: EstimateBatch, models: BoolArray) -> Callable[[FloatArray], FloatArray]:
        """Return the function that `Linearized.variance` takes, for some of a batch's models."""
        columns = self.members.columns
        if not self._ill_conditioned:
            return partial(linear_variance, cov=batch.estimates.cov[np.ix_(models, columns, columns)])
        if self.candidates.design is None or not self.candidates.in_memory:
            raise AicextError(_NEARLY_DEPENDENT)
        exog = self.candidates.regressors().exog(columns)
        refits = [
            (held, *self._orthogonal_fit(exog, held)) for held in batch.estimates.held[models][:, columns]
        ]

        def quadratic_form(directions: FloatArray) -> FloatArray:
            by_model = zip(
                np.broadcast_to(directions, (len(refits), *directions.shape[1:])), refits, strict=True
            )
            return np.array(
                [linear_variance(basis.apply(own[:, held]), cov) for own, (held, basis, cov) in by_model]
            )

        return quadratic_form

    def _orthogonal_fit(self, exog: FloatArray, held: BoolArray) -> tuple[Basis, FloatArray]:
        """Refit one member on an orthogonal basis of its columns, where its covariance keeps its digits."""
        basis = self._factor.take(held).basis
        estimates, rank = self.candidates.estimates_on(basis.apply(exog[:, held])), basis.kept.size
        if estimates is None:
            raise AicextError(_NEARLY_DEPENDENT)
        return basis, estimates.cov[0, :rank, :rank] * self.members.overdispersion


class ResultPredictor(Predictor):
    """For any other model: each member is fitted, and its adapter predicts."""

    def __init__(self, members: AveragedModels) -> None:
        super().__init__(members)
        self._results: dict[int, Result] = {}

    def mixtures(self, quantity: GroupQuantity, errors: bool) -> Mixtures:
        members, adapter = self.members, self.candidates.adapter
        for place in np.flatnonzero(members.weights > np.finfo(float).eps / len(members.ranking)):
            result = self._result(int(place))
            adjustment = t_adjustment(estimates_of(result, adapter).df_resid)
            variances = self._own_variances(quantity, result) if errors else None
            by_differences = errors and variances is None
            if by_differences and self._ill_conditioned:
                raise AicextError(_NEARLY_DEPENDENT)
            cov = adapter.covariance(result) if by_differences else None
            for span, values in quantity.evaluate(ResultFits(result, self.regressors, members.columns, cov)):
                own: FloatArray | None
                if by_differences:
                    own = values.variance(lambda each: np.vecdot(each, each)) * members.overdispersion
                else:
                    own = None if variances is None else variances[None, span] * members.overdispersion
                yield span, Mixture.of(members.weights[[place]], adjustment, values.value, own)

    def _own_variances(self, quantity: GroupQuantity, result: Result) -> FloatArray | None:
        """Return the variances of plain predictions, if the adapter has a formula for them."""
        if not quantity.quantity.is_plain:
            return None
        fits = ResultFits(result, self.regressors, self.members.columns, None)
        return fits.own_variances(quantity.read(quantity.quantity.settings[0][0]))

    def _result(self, place: int) -> Result:
        """Fit a member, and keep it for the next prediction if the results so far are small."""
        if place in self._results:
            return self._results[place]
        result = self.candidates.result(self.members.masks[place])
        if (place + 1) * len(result.model.endog) * (self.members.columns.size + 8) <= CELLS_KEPT:
            self._results[place] = result
        return result
