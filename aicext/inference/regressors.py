"""One view of the columns behind a part's candidates, whether they came as formulas or fitted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from statsmodels.discrete.discrete_model import MultinomialModel
from statsmodels.genmod.families import Gaussian, links
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.regression.linear_model import WLS
from statsmodels.tsa.ar_model import AutoReg

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model
from aicext.design import Design, Header, RowKeyword, Rows, fitted_exog, fitted_terms, numbers
from aicext.engines.fitted import FittedCandidate
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import Engine, Estimates
from aicext.engines.subject import Subject
from aicext.errors import AicextError
from aicext.families.adapter.weights import sampling_weights
from aicext.models import CategoricalModel, GaussianModel
from aicext.ranking.problem import CandidateGroup

_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Regressors:
    """The columns, link and row-aligned values of one part. Rows come in the first part's order."""

    part: CandidateGroup

    @property
    def subject(self) -> Subject | None:
        """What the engine fits; None for a result that was fitted elsewhere."""
        return self.part.fits.subject if isinstance(self.part.fits, Engine) else None

    @property
    def source(self) -> Design | Model:
        """What owns the columns. Parts with the same source number them alike."""
        return self.model if self.subject is None else self.subject.design

    @property
    def model(self) -> Model:
        """A model of the part's class. For an engine it reads the rows."""
        return (
            self.part.fits.result(FittedCandidate.MASKS[0]).model
            if self.subject is None
            else self.subject.prototype
        )

    @cached_property
    def link(self) -> links.Link | None:
        """The link, if the mean is a function of one linear predictor."""
        fits = self.part.fits
        return links.Identity() if isinstance(fits, LinearEngine) else fits.adapter.link(self.model)

    @property
    def is_linear(self) -> bool:
        """Whether the response is a linear predictor plus independent normal errors."""
        if isinstance(self.part.fits, LinearEngine):
            return True
        model, link = self.model, self.link
        is_identity = isinstance(link, links.Power) and link.power == 1
        is_normal = isinstance(model, WLS | GaussianModel) or isinstance(
            getattr(model, "family", None), Gaussian
        )
        return is_identity and is_normal

    @cached_property
    def outcomes(self) -> tuple[Hashable, ...]:
        """The labels of a model that gives each a probability; none for a model of one mean."""
        model = None if self.link else self.model
        if isinstance(model, CategoricalModel):
            return tuple(model.levels)
        if isinstance(model, MultinomialModel):
            return tuple(model._ynames_map.values())
        return tuple(model.labels) if isinstance(model, OrderedModel) else ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the columns. One that a design has in two codings of a term counts once."""
        if self.subject is None:
            return column_names(self.model)
        return tuple(dict.fromkeys(self.subject.design.column_names))

    def _in_design(self, columns: IntArray) -> IntArray:
        assert self.subject is not None
        first = np.unique(_numbered(self.subject.design.column_names), return_index=True)[1]
        return first[columns]

    @cached_property
    def labels(self) -> pd.Index[Any]:
        """The labels of the fitted rows."""
        seen = self.part.fits.observations if self.subject is None else None
        own = self.source.labels if seen is None else seen.labels
        own = pd.Index(np.flatnonzero(self._counted)) if own is None else own
        return own if self.part.order is None else own[self.part.order]

    @cached_property
    def _counted(self) -> BoolArray:
        """Which of the model's rows are observations: statsmodels keeps those of zero weight."""
        kept, model = self.part.fits.observations.kept, self.model
        own = (
            np.ones(0, dtype=bool)
            if kept is None
            else np.delete(kept, getattr(model.data, "missing_row_idx", []))
        )
        return own if own.size == len(model.endog) else np.ones(len(model.endog), dtype=bool)

    def _in_common_order(self, values: Any) -> FloatArray:
        return self.part.common_order(np.asarray(values, dtype=np.float64).T).T

    def held(self, masks: BoolArray) -> BoolArray:
        """Return which columns each candidate holds."""
        if self.subject is None:
            return np.ones((len(masks), len(self.names)), dtype=bool)
        return _folded(self.subject.design.column_masks(masks), self.subject.design.column_names)

    def used(self, masks: BoolArray) -> IntArray:
        """Return the columns that any of the candidates holds."""
        return np.flatnonzero(self.held(np.asarray(masks.any(axis=0, keepdims=True)))[0])

    def endog(self) -> FloatArray:
        """Return the response as the model's mean sees it: values, shares of successes, or codes."""
        return self._in_common_order(np.compress(self._counted, np.squeeze(self.model.endog), axis=0))

    def exog(self, columns: IntArray) -> FloatArray:
        """Return some columns on the fitted rows."""
        if self.subject is not None:
            return self._in_common_order(self.subject.design.exog_of(self._in_design(columns)))
        whole = np.asarray(self.model.exog) if self.names else np.empty((self._counted.size, 0))
        return self._in_common_order(whole[np.ix_(self._counted, columns)])

    def factor(self, columns: IntArray) -> QRFactor:
        """Return the triangular factor of some columns, without holding their rows if that can be helped."""
        if isinstance(self.part.fits, LinearEngine):
            return self.part.fits.squares.exog.take(self._in_design(columns))
        if self.subject is None:
            return QRFactor.of(self.exog(columns))
        wanted = self._in_design(columns)

        def factorise(rows: Rows) -> QRFactor:
            return QRFactor.of(rows.exog[:, wanted])

        return self.subject.design.reduce(factorise, QRFactor.merge)

    def transform(self, new: pd.DataFrame, columns: IntArray) -> FloatArray:
        """Return some columns for new rows, with NaN where a value is missing."""
        if not (len(new) and columns.size):
            return np.empty((len(new), columns.size))
        if self.subject is not None:
            return self.subject.design.transform(new, self._in_design(columns))
        has_formula = fitted_terms(self.model) is not None
        return (fitted_exog(self.model, new) if has_formula else self._by_name(new))[:, columns]

    def _by_name(self, new: pd.DataFrame) -> FloatArray:
        fitted, header = np.asarray(self.model.exog), Header(new.columns)
        labelled = isinstance(self.model.data.orig_exog, pd.DataFrame | pd.Series)
        out = np.tile(fitted[:1].astype(np.float64), (len(new), 1))
        for place, name in enumerate(self.names):
            is_intercept = (fitted[:, place] == 1).all()
            if not (labelled or is_intercept):
                raise AicextError(
                    "A candidate was fitted to arrays, so its columns cannot be found in new data. "
                    "Fit it from a formula or a DataFrame, or call predict() for the fitted rows."
                )
            if not is_intercept or (labelled and name in header):
                out[:, place] = numbers(new[header.label(name)], f"The column {name!r}")
        return out

    def has(self, keyword: str) -> bool:
        """Tell whether the fits were given this row-aligned keyword."""
        if self.subject is not None:
            return keyword in self.subject.spec.aligned
        values = self._given(keyword)
        # statsmodels fills in what was not given with values that have no effect.
        neutral = 0 if keyword in ("offset", "exposure") else 1
        is_working_weight = keyword == "weights" and hasattr(self.model, "family")
        return values is not None and not is_working_weight and bool(np.any(np.asarray(values) != neutral))

    def _given(self, keyword: str) -> Any:
        """Return a keyword of a fitted model. The weights of a WLS include any sampling weights."""
        values, sampling = getattr(self.model, keyword, None), sampling_weights(self.model)
        combined = keyword == "weights" and isinstance(self.model, WLS) and sampling is not None
        return self.model.weights / sampling if combined else values

    def aligned(self, keyword: str) -> FloatArray:
        """Return a row-aligned keyword's values on the fitted rows, as the user gave them."""
        if self.subject is not None:
            return self._in_common_order(
                self.subject.design.argument(keyword, self.subject.spec.aligned[keyword])
            )
        values = np.asarray(self._given(keyword), dtype=np.float64)
        values = np.broadcast_to(values, self._counted.shape + values.shape[1:])[self._counted]
        return self._in_common_order(np.exp(values) if keyword == "exposure" else values)

    def row_keyword(self, keyword: str) -> RowKeyword:
        """Say how to read, for new rows, a row-aligned keyword that the fits were given."""
        if self.subject is not None:
            return self.subject.design.row_keywords({keyword: self.subject.spec.aligned[keyword]})[keyword]
        if keyword == "exog_infl":
            return RowKeyword.of_second_part(keyword, self.model.model_infl.data.orig_exog)
        return RowKeyword(keyword)

    def same_aligned(self, other: Regressors, keyword: str) -> bool:
        """Tell whether both parts were fitted with the same values of a row-aligned keyword, or with none."""
        if not (self.has(keyword) and other.has(keyword)):
            return self.has(keyword) == other.has(keyword)
        if self.subject and other.subject and self.source is other.source:
            same_key = self.subject.spec.aligned[keyword] == other.subject.spec.aligned[keyword]
            if same_key or not self.subject.design.in_memory:
                return same_key
        return alike(self.aligned(keyword), other.aligned(keyword))

    def same_response(self, other: Regressors) -> bool:
        """Tell whether both parts model the mean of the same values."""
        if self.subject and other.subject and self.source is other.source:
            same_side = self.subject.response == other.subject.response
            if same_side or not self.subject.design.in_memory:
                return same_side
        return alike(self.endog(), other.endog())


def distinct(estimates: Estimates) -> Estimates:
    """Return estimates in which a column that a design has in two codings of a term appears once."""
    names = estimates.names
    if len(set(names)) == len(names):
        return estimates
    return replace(
        estimates,
        names=tuple(dict.fromkeys(names)),
        params=_folded(estimates.params, names),
        held=_folded(estimates.held, names),
        aliased=_folded(estimates.aliased, names),
        cov=_folded(_folded(estimates.cov, names).mT, names),
    )


def _numbered(names: Sequence[str]) -> IntArray:
    return pd.factorize(np.array(names, dtype=object))[0]


def _folded(values: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
    """Add up the entries of one name along the last axis; no candidate holds more than one of them."""
    number = _numbered(names)
    count = len(set(names))
    return values if count == len(names) else values @ (number[:, None] == np.arange(count))


def column_names(model: Model) -> tuple[str, ...]:
    """Name the columns of a model's exog; statsmodels lists its other parameters after them."""
    if getattr(model, "exog", None) is None:
        return ()
    given = model.data.orig_exog
    width = np.shape(model.exog)[1]
    if isinstance(given, pd.DataFrame) and given.shape[1] == width:
        return tuple(map(str, given.columns))
    # The names of an inflation come first, as do those of an autoregression's trend and lags.
    start = len(model.exog_names) - width if isinstance(model, AutoReg) else getattr(model, "k_inflate", 0)
    return tuple(map(str, model.exog_names[start : start + width]))


def alike(first: FloatArray, second: FloatArray) -> bool:
    """Tell whether two arrays differ by rounding at most."""
    if first.shape != second.shape:
        return False
    # Judged against the spread, since columns far from zero can differ in their last digits alone.
    margin = _ROUNDING * np.ptp(first) + 64 * np.finfo(float).eps * np.abs(first).max()
    return bool(np.abs(first - second).max() <= margin)


def dependent(factor: QRFactor) -> BoolArray:
    """Mark the columns that take part in a dependence."""
    return np.asarray(null_space(factor).any(axis=1))


def null_space(factor: QRFactor) -> FloatArray:
    """Return one combination of the columns that is 0 on every row for each aliased column.

    A column that takes no part in a dependence has exact zeros.
    """
    dropped = np.flatnonzero(~factor.independent())
    null = np.zeros((factor.mean.size, dropped.size))
    if 0 < dropped.size < factor.mean.size:
        basis = factor.basis
        null -= basis.to_original @ (basis.apply(factor.uncentred).T @ factor.uncentred[:, dropped])
    null /= factor.mass
    null[dropped, np.arange(dropped.size)] = 1
    share = np.abs(null) * factor.norms[:, None]
    return np.where(share > _ROUNDING * share.max(axis=0, initial=0), null, 0)
