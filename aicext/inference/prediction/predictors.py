"""Predictions of one part's candidates: from their estimates alone, or through their fitted results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel, Model
from statsmodels.discrete.count_model import GenericZeroInflated
from statsmodels.discrete.discrete_model import CountModel

from aicext._utils.linalg import Basis, QRFactor, unique_rows
from aicext._utils.types import BoolArray, FloatArray, Result
from aicext.engines.fitted import estimates_of
from aicext.errors import AicextError
from aicext.inference.alignment import scale_name
from aicext.inference.members import CELLS_KEPT, AveragedModels, EstimateBatch, inflation, spans
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.new_rows import NewRows
from aicext.inference.prediction.smearing import Smearing
from aicext.inference.regressors import column_names, dependent, null_space
from aicext.mle.status import Status
from aicext.models import CategoricalModel, CauchyModel, GaussianModel

Pieces: TypeAlias = Iterator[tuple[slice, Mixture]]

# x'Vx loses twice as many digits as the columns' condition number has.
_LARGEST_CONDITION = 1e6
_ESTIMABLE = 1e-9
_STEP = 1e-4


class Predictor(ABC):
    """Predicts the mean of the left side from each of a part's members.

    `gives_mean` is False for a third party's ``predict``, which may return the mean or something else.
    """

    def __init__(self, members: AveragedModels) -> None:
        self.members, self.regressors = members, members.regressors
        self.outcomes, self.gives_mean = self.regressors.outcomes, True

    @abstractmethod
    def pieces(self, rows: NewRows, exog: FloatArray, errors: bool) -> Pieces:
        """Yield mixtures that together cover every member on every row; with variances if `errors`."""

    @cached_property
    def _factor(self) -> QRFactor:
        return self.regressors.factor(self.members.columns)

    @cached_property
    def _ill_conditioned(self) -> bool:
        kept = self._factor.independent()
        scaled = (self._factor.uncentred / self._factor.norms)[:, kept]
        return bool(kept.any() and np.linalg.cond(scaled) > _LARGEST_CONDITION)

    def _too_close(self) -> AicextError:
        return AicextError(
            "The columns are so nearly dependent that rounding would spoil these standard errors. "
            "Centre variables that lie far from zero, such as years, before taking powers and products."
        )

    def estimable(self, exog: FloatArray) -> BoolArray:
        """Tell on which rows no member's prediction depends on which aliased column it dropped."""
        members, known = self.members, np.ones(len(exog), dtype=bool)
        aliased = (members.status & Status.ALIASED > 0) | (self.regressors.subject is None)
        aliased &= members.weights > np.finfo(float).eps
        if not (aliased.any() and members.columns.size):
            return known
        held = self.regressors.held(members.masks[aliased])[:, members.columns]
        for pattern in unique_rows(held & dependent(self._factor))[0]:
            if pattern.any():
                factor = self._factor.take(pattern)
                null, values = null_space(factor), exog[:, pattern]
                size = (np.abs(values) + factor.norms / np.sqrt(factor.mass)) @ np.abs(null)
                known &= ~(np.abs(values @ null) > _ESTIMABLE * size).any(axis=1)
        return known


class LinkPredictor(Predictor):
    """For a mean that is a function of one linear predictor; with `smearing`, the mean of y behind g(y)."""

    def __init__(self, members: AveragedModels, smearing: Smearing | None = None) -> None:
        super().__init__(members)
        self._smearing = smearing

    def pieces(self, rows: NewRows, exog: FloatArray, errors: bool) -> Pieces:
        shift = rows.shift(self.regressors)
        careful = errors and self._ill_conditioned
        if self._smearing is None and scale_name(self.regressors) == "identity" and not careful:
            return self._linear(exog, shift, errors)
        return self._curved(exog, shift, errors)

    def _batches(self) -> Iterator[tuple[EstimateBatch, FloatArray]]:
        for batch in self.members.batches():
            if batch.weights.any():
                yield batch, batch.estimates.params[:, self.members.columns]

    @cached_property
    def _mean(self) -> FloatArray:
        """The average of the coefficients."""
        total = np.sum([batch.weights @ params for batch, params in self._batches()], axis=0)
        return np.asarray(total / self.members.weights.sum())

    @cached_property
    def _spreads(self) -> FloatArray:
        """The between, within and adjusted sums of a `Mixture` of the coefficients, as matrices."""
        columns = self.members.columns
        sums = np.zeros((3, columns.size, columns.size))
        for batch, params in self._batches():
            sums[0] += (params - self._mean).T * batch.weights @ (params - self._mean)
            own = np.flatnonzero(batch.estimates.held[:, columns].any(axis=0))
            cov = batch.estimates.cov[:, columns[own, None], columns[own]]
            sums[1:, own[:, None], own] += np.tensordot(
                [batch.weights, batch.weights * batch.inflation], cov, 1
            )
        return sums

    def _linear(self, exog: FloatArray, shift: FloatArray, errors: bool) -> Pieces:
        """Under the identity link all members together cost no more than one."""
        weight = np.asarray(self.members.weights.sum())
        for span in spans(len(exog), 3 * exog.shape[1]):
            variances = _quadratic(exog[span], self._spreads)[..., None] if errors else np.zeros((3, 1))
            yield span, Mixture(weight, (exog[span] @ self._mean + shift[span])[:, None], *variances)

    def _curved(self, exog: FloatArray, shift: FloatArray, errors: bool) -> Pieces:
        link, columns = self.regressors.link, self.members.columns
        assert link is not None
        for batch, params in self._batches():
            careful = self._conditioned(batch) if errors and self._ill_conditioned else None
            cov = batch.estimates.cov[:, columns[:, None], columns] if errors else None
            smear = None if self._smearing is None else self._smearing.of(params)
            for span in spans(len(exog), len(params) * (columns.size if errors else 1)):
                eta, variances = params @ exog[span].T + shift[span], None
                if careful is not None:
                    variances = np.array(
                        [_quadratic(basis.apply(exog[span][:, own]), v) for own, basis, v in careful]
                    )
                elif cov is not None:
                    variances = _quadratic(exog[span], cov)
                if smear is not None:
                    means, variances = smear(eta, variances)
                else:
                    means = link.inverse(eta)
                    variances = None if variances is None else variances * _slope(link, eta) ** 2
                spread = None if variances is None else variances[..., None]
                yield span, Mixture.of(batch.weights, batch.inflation, means[..., None], spread)

    def _conditioned(self, batch: EstimateBatch) -> list[tuple[BoolArray, Basis, FloatArray]]:
        """Refit each member on orthogonal columns, where its covariance keeps its digits."""
        subject, members = self.regressors.subject, self.members
        if subject is None or not subject.design.in_memory:
            raise self._too_close()
        exog, refits = self.regressors.part.own_order(self.regressors.exog(members.columns).T).T, []
        for own in batch.estimates.held[:, members.columns]:
            basis = self._factor.take(own).basis
            model = subject.build(
                pd.DataFrame(basis.apply(exog[:, own]), subject.design.labels).add_prefix("z")
            )
            estimates = estimates_of(subject.fit(model), subject.adapter)
            rank = basis.kept.size
            refits.append((own, basis, estimates.cov[0, :rank, :rank] * members.overdispersion))
        return refits

    def noise(self) -> float | None:
        """For normal linear models, return the weighted sum of (t/z)² times the error variance."""
        if self._smearing is not None or not self.regressors.is_linear:
            return None
        return float(
            sum(
                batch.weights @ (batch.inflation * batch.estimates.dispersion) for batch, _ in self._batches()
            )
        )


def _slope(link: Any, eta: FloatArray) -> FloatArray:
    # Some of statsmodels' links differentiate numerically, and only along one axis.
    return np.reshape(link.inverse_deriv(eta.ravel()), eta.shape)


def _quadratic(exog: FloatArray, matrices: FloatArray) -> FloatArray:
    """Return x'Vx for each matrix V and each row x."""
    return np.asarray(np.maximum(np.einsum("...ij,ij->...i", exog @ matrices, exog), 0))


class ResultPredictor(Predictor):
    """For any other class: each fitted model's own ``predict``, and the delta method."""

    def __init__(self, members: AveragedModels) -> None:
        super().__init__(members)
        model, fits = self.regressors.model, self.regressors.part.fits
        self.gives_mean = bool(self.outcomes) or isinstance(model, CountModel | GaussianModel | CauchyModel)
        has_predict = isinstance(model, GenericLikelihoodModel) and type(model).predict is not Model.predict
        if not (self.gives_mean or has_predict):
            raise AicextError(
                f"Predictions of {fits.model_name} cannot be averaged: it is not known to predict the mean "
                "of each row from that row alone. Predict from .result(i), and weigh by .table['weight']."
            )
        self._results: dict[int, Result] = {}

    def _result(self, place: int) -> Result:
        """Fit a member, and keep it for the next prediction if the results so far are small."""
        if place in self._results:
            return self._results[place]
        result = self.regressors.part.fits.result(self.members.masks[place])
        if (place + 1) * len(result.model.endog) * (self.members.columns.size + 8) <= CELLS_KEPT:
            self._results[place] = result
        return result

    def pieces(self, rows: NewRows, exog: FloatArray, errors: bool) -> Pieces:
        regressors, members = self.regressors, self.members
        if errors and not isinstance(regressors.model, CategoricalModel) and self._ill_conditioned:
            raise self._too_close()
        keywords = {word: rows.aligned(regressors, word) for word in ("offset", "exposure", "exog_infl")}
        aligned = {word: values for word, values in keywords.items() if values is not None}
        if isinstance(regressors.model, GenericZeroInflated):
            aligned.setdefault("exog_infl", np.ones((len(exog), 1)))
        names = pd.Index([regressors.names[column] for column in members.columns])
        for place in np.flatnonzero(members.weights > np.finfo(float).eps / len(members.ranking)):
            result = self._result(int(place))
            own = names.get_indexer(pd.Index(column_names(result.model)))
            adapter = regressors.part.fits.adapter
            adjustment = inflation(estimates_of(result, adapter).df_resid)
            cov = adapter.covariance(result) if errors else None
            for span in spans(len(exog), own.size + 8 * len(self.outcomes)):
                arguments = {word: values[span] for word, values in aligned.items()}
                mean, variance = _own_prediction(result, exog[span][:, own], arguments, cov)
                if mean.shape[1] != max(len(self.outcomes), 1):
                    raise AicextError(f"{type(result.model).__name__}.predict must give one number per row.")
                spread = None if variance is None else variance[None] * members.overdispersion
                yield span, Mixture.of(members.weights[[place]], adjustment, mean[None], spread)


def _own_prediction(
    result: Result, exog: FloatArray, arguments: dict[str, FloatArray], cov: FloatArray | None
) -> tuple[FloatArray, FloatArray | None]:
    """Return one result's means, shape (rows, outcomes), and with a covariance their variances."""
    shape, params = np.shape(result.params), np.asarray(result.params, dtype=np.float64).ravel(order="F")

    def predict(step: FloatArray) -> FloatArray:
        at = (params + step).reshape(shape, order="F")
        return np.asarray(result.model.predict(at, exog=exog, **arguments)).reshape(len(exog), -1)

    mean = predict(np.zeros(params.size))
    if cov is None:
        return mean, None
    if isinstance(result.model, CategoricalModel):
        return mean, result.get_prediction(exog, transform=False).var_pred.reshape(mean.shape)
    cov = np.where((params == 0) | (params == 0)[:, None], 0, cov)
    if not np.isfinite(cov).all():
        return mean, np.full(mean.shape, np.nan)
    # Differences along independent directions of one standard deviation need no other sense of scale.
    scales = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1))
    values, vectors = np.linalg.eigh(cov / np.outer(scales, scales))
    variance = np.zeros(mean.shape)
    for direction in (scales[:, None] * vectors * np.sqrt(values.clip(min=0))).T:
        variance += ((predict(_STEP * direction) - predict(-_STEP * direction)) / (2 * _STEP)) ** 2
    return mean, variance
