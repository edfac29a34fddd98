"""What the rest of the package may ask of candidates, and the arrays that they answer with.

Candidates come as formulas, which an `Engine` fits, or as results that the user fitted. Both are a
`CandidateSet`, and nothing outside this package needs to tell them apart.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families.links import Link

from aicext._utils.blocks import blocks
from aicext._utils.progress import Advance
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import Design, LeftSide, Response, Term, UsedRows, as_frame
from aicext.engines.clusters import cluster_codes
from aicext.engines.regressors import ModelRegressors, Regressors, merge_repeats
from aicext.errors import AicextError, suggestion
from aicext.families.adapter import Adapter, Observations
from aicext.families.adapter.clustered import SURVEY, independent_units
from aicext.families.adapter.records import SurvivalCurves
from aicext.families.mixed.adapter import RandomEffectsAdapter
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import StatusArray

if TYPE_CHECKING:
    from aicext.engines.absorbed.rowwise import AbsorbedRegression
    from aicext.families.mixed.likelihood import MixedLikelihood


@dataclass(frozen=True)
class Scores:
    """The maximised likelihoods of many candidates, on the scale of their own left side.

    Attributes
    ----------
    llf, k, status : ndarray, shape (models,)
        `llf` is NaN where `status` says that the fit failed.
    reasons : mapping of int to str
        By position, why a fit failed or is doubtful, where there is more to say than `status` does.
    """

    llf: FloatArray
    k: IntArray
    status: StatusArray
    reasons: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def join(cls, pieces: Sequence[Scores]) -> Scores:
        """Put batches end to end."""
        starts = np.cumsum([0, *(len(piece.llf) for piece in pieces)]).tolist()
        return cls(
            np.concatenate([piece.llf for piece in pieces]),
            np.concatenate([piece.k for piece in pieces]),
            np.concatenate([piece.status for piece in pieces]),
            {
                start + place: reason
                for start, piece in zip(starts, pieces, strict=False)
                for place, reason in piece.reasons.items()
            },
        )


@dataclass(frozen=True)
class Estimates:
    """The coefficients of many candidates, side by side.

    Attributes
    ----------
    names : tuple of str
        The q coefficients, named as in a fitted result. A model with one linear predictor has
        exactly the columns of the design. Scales, shapes and variances are not among them.
    params : ndarray, shape (models, q)
        0 where a coefficient is absent or dropped as aliased; NaN throughout for a failed fit.
    held, aliased : ndarray of bool, shape (models, q)
        Whether the candidate has the coefficient, and whether it was dropped as aliased.
    cov : ndarray, shape (models, q, q)
        As the fitted result's ``cov_params()``, and 0 where `params` is.
    df_resid, dispersion : ndarray, shape (models,)
        Residual degrees of freedom, and the dispersion behind `cov` (1 if the family has none).
    """

    names: tuple[str, ...]
    params: FloatArray
    held: BoolArray
    aliased: BoolArray
    cov: FloatArray
    df_resid: FloatArray
    dispersion: FloatArray

    @classmethod
    def missing(cls) -> Estimates:
        """The estimates of one failed fit."""
        nothing, unknown = np.zeros((1, 0), dtype=bool), np.full(1, np.nan)
        return cls((), np.zeros((1, 0)), nothing, nothing, np.zeros((1, 0, 0)), unknown, unknown)

    @classmethod
    def join(cls, pieces: Sequence[Estimates], names: Sequence[str] = ()) -> Estimates:
        """Put batches end to end, matching coefficients by name. `names` come first, held or not."""
        found = (name for piece in pieces for name in piece.names)
        all_names = (*names, *(name for name in dict.fromkeys(found) if name not in names))
        place = {name: position for position, name in enumerate(all_names)}
        df_resid = np.concatenate([piece.df_resid for piece in pieces])
        shape = (df_resid.size, len(all_names))
        params, cov = np.zeros(shape), np.zeros((*shape, len(all_names)))
        held, aliased = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
        start = 0
        for piece in pieces:
            rows = slice(start, start := start + piece.df_resid.size)
            columns = np.array([place[name] for name in piece.names], dtype=np.intp)
            params[rows, columns], cov[rows, columns[:, None], columns] = piece.params, piece.cov
            held[rows, columns], aliased[rows, columns] = piece.held, piece.aliased
        params[np.isnan(df_resid)] = np.nan
        dispersion = np.concatenate([piece.dispersion for piece in pieces])
        return cls(all_names, params, held, aliased, cov, df_resid, dispersion)

    def distinct(self) -> Estimates:
        """Return estimates in which a column that a design has in two codings of a term appears once."""
        names = self.names
        if len(set(names)) == len(names):
            return self
        return replace(
            self,
            names=tuple(dict.fromkeys(names)),
            params=merge_repeats(self.params, names),
            held=merge_repeats(self.held, names),
            aliased=merge_repeats(self.aliased, names),
            cov=merge_repeats(merge_repeats(self.cov, names).mT, names),
        )


class CandidateSet(ABC):
    """Candidates of one response under one model, each picked by a Boolean mask.

    Only the set knows what its masks mean; others pass them back to it. `counts`, shape (n,), replace the
    frequency weights and stand for a resample.

    The defaults suit a set that is known through a statsmodels `model` alone, and has no `Design`.

    Attributes
    ----------
    design : Design or None
        The formulas and their rows, if the candidates came as formulas.
    batch : int
        How many candidates can usually be scored at once without a noticeable wait.
    least_squares : bool
        Whether every fit comes from one QR factor of the rows. Such a set has a normal density, one peak,
        and no trials or events, so callers that only want to know that should not read its rows.
    can_resample_estimates : bool
        Whether `estimates` takes `counts`.
    """

    design: Design | None = None
    batch = 64
    least_squares = False
    can_resample_estimates = False

    # Fitting

    @abstractmethod
    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        """Maximise the likelihood of each row of `masks`. A failure is flagged, never raised."""

    def score_many(self, masks: BoolArray, counts: FloatArray | None, advance: Advance) -> Scores:
        """Score any number of candidates, and call `advance` with the number done along the way."""
        pieces = []
        for batch in blocks(max(len(masks), 1), self.batch):
            pieces.append(self.score(masks[batch], counts))
            advance(len(pieces[-1].llf))
        return pieces[0] if len(pieces) == 1 else Scores.join(pieces)

    @abstractmethod
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        """Return the coefficients of each row of `masks`. The caller keeps the batch small enough."""

    def estimates_on(self, exog: FloatArray) -> Estimates | None:
        """Fit the model to other columns on the same rows; None if it cannot be fitted again."""
        return None

    @abstractmethod
    def result(self, mask: BoolArray) -> Result:
        """Return one candidate as a fitted result of the class asked for."""

    def model_of(self, mask: BoolArray) -> Model:
        """Return one candidate's model with its formula and data, without a fit if that can be helped."""
        return self.result(mask).model

    def uses_t(self, mask: BoolArray) -> bool:
        """Tell whether one candidate's result takes its tests and intervals from the t distribution."""
        return bool(getattr(self.result(mask), "use_t", False))

    def resampled_result(self, mask: BoolArray, counts: FloatArray | None) -> Result:
        """Return one candidate fitted to a resample, if `can_resample_estimates`, or for None to the data."""
        assert counts is None
        return self.result(mask)

    def result_on_available_rows(self, mask: BoolArray) -> Result:
        """Return one candidate, fitted to every row that it could use and not just those of its rivals."""
        return self.result(mask)

    @abstractmethod
    def containing(self, masks: BoolArray | None) -> Result:
        """Return a fit that holds every term of these candidates; for None, the cheapest fit there is."""

    def survival_curves(self, mask: BoolArray) -> SurvivalCurves:
        """Return the curves of one candidate, or refuse if it is no survival model."""
        return self.adapter.survival_curves(self.result(mask))

    def new_strata(self, new: pd.DataFrame) -> np.ndarray | None:
        """Return the stratum of each new row, if the candidates' formulas have strata."""
        return None

    # The model

    @property
    @abstractmethod
    def adapter(self) -> Adapter:
        """The adapter of the model class."""

    @property
    @abstractmethod
    def model(self) -> Model:
        """A statsmodels model on these rows, for questions that do not depend on the terms."""

    @property
    @abstractmethod
    def model_name(self) -> str:
        """The class, with its family and link if it has them."""

    @property
    @abstractmethod
    def traits(self) -> tuple[str, ...]:
        """What may tell these candidates from others of the same formula: the model, then its settings."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """What should be said of every candidate."""

    def notes_of(self, masks: BoolArray) -> Mapping[int, str]:
        """Return, by position, what should be said of single candidates beyond their flags."""
        return {}

    def table_columns(self, masks: BoolArray) -> Mapping[str, IntArray]:
        """Return further columns of the table, such as the orders of a time-series model."""
        return {}

    def forecast(self, mask: BoolArray, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        """Return one candidate's `Adapter.forecast`, given any data of the periods to come."""
        return self.adapter.forecast(self.result(mask), steps, new)

    @property
    def link(self) -> Link | None:
        """The link, if the mean is a function of one linear predictor."""
        return self.adapter.link(self.model)

    # The likelihood as a sum over rows

    @property
    def regression(self) -> Regression | None:
        """The likelihood of `model` on arrays, if it is a density of linear predictors."""
        return self.adapter.regression(self.model)

    @cached_property
    def mixed(self) -> MixedLikelihood | None:
        """The likelihood of `model` on arrays, if it has random effects."""
        return self.adapter.mixed(self.model) if isinstance(self.adapter, RandomEffectsAdapter) else None

    @cached_property
    def has_one_peak(self) -> bool:
        """Whether the likelihood is known to have no local maxima, so that every start leads to one fit."""
        return self.least_squares or (
            (regression := self.regression) is not None and regression.density.concave
        )

    def regression_of(self, masks: BoolArray) -> tuple[Regression, BoolArray] | None:
        """Return one likelihood with all the columns that `masks` use, and the columns of each mask.

        None means that the candidates must be taken one at a time, with `rowwise`.
        """
        return None

    def absorbed_regression(self, masks: BoolArray) -> tuple[AbsorbedRegression, BoolArray] | None:
        """Do as `regression_of`, for candidates that absorb a factor; None for all others."""
        return None

    def rowwise(self, mask: BoolArray) -> RowFit:
        """Return one candidate as a sum over independent rows."""
        return self.adapter.rowwise(self.result(mask))

    def row_groups(self) -> IntArray | None:
        """Return each row's group if the likelihood is a sum over groups, and None if it is over rows.

        It refuses, with the reason, if `rowwise` could serve no candidate.
        """
        if self.mixed is not None:
            return self.mixed.structure.row_groups
        return getattr(self.adapter.rowwise(self.containing(None)).model, "groups", None)

    def exogs(self, mask: BoolArray) -> list[FloatArray]:
        """Return the design matrix of each linear predictor. The mask need not be one that can be fitted."""
        return list(self.rowwise(mask).model.exogs)

    # The rows

    @property
    def in_memory(self) -> bool:
        """Whether the rows are at hand, as those of a Dask frame are not."""
        return True

    @property
    def n_rows(self) -> int:
        """The number of rows used, whatever their weights."""
        return len(self.observations.response)

    @property
    @abstractmethod
    def nobs(self) -> float:
        """The n of the criteria."""

    def resampled_nobs(self, counts: FloatArray) -> float:
        """Return the n of the criteria on a resample."""
        return float(counts.sum())

    @property
    @abstractmethod
    def observations(self) -> Observations:
        """What the candidates are likelihoods of."""

    @property
    def observations_key(self) -> Hashable | None:
        """Sets with equal keys, other than None, are comparable by construction. No row need be read."""
        return None

    def design_on_available_rows(self, mask: BoolArray) -> Design | None:
        """Return one candidate's design on every row that it could use, if it has a design."""
        return None

    def regressors(self, order: IntArray | None = None) -> Regressors:
        """Return the columns and the other values per row, with the rows rearranged by `order`."""
        return ModelRegressors(self, order)

    def argument_column(self, keyword: str) -> str | None:
        """Return the column of the data that a keyword, such as "offset" or "cluster", named."""
        return None

    # The response

    @property
    @abstractmethod
    def left(self) -> Response | LeftSide | None:
        """The left side of the formulas, if there are formulas."""

    @property
    def left_is_transformed(self) -> bool:
        """Whether the left side is a numeric function of a column, and not the column as it stands."""
        return self.left is not None and self.left.transformed

    @property
    def response_label(self) -> str:
        """The response in words, with the outcome whose probability is modelled if there is one."""
        names = getattr(self.model, "endog_names", "y")
        if isinstance(names, str):
            return names
        # A binomial GLM that statsmodels built from labels or two columns models the first of them.
        return f"{names[0]}, against {', '.join(map(str, names[1:]))}"

    @abstractmethod
    def original(self) -> FloatArray:
        """Return the column y that the left side g(y) is a function of."""

    @abstractmethod
    def invert(self, values: FloatArray) -> FloatArray:
        """Return the y at which the left side g(y) takes these values."""

    @abstractmethod
    def jacobian(self) -> FloatArray:
        """Return log |g'(y)| on each row, or raise `IncomparableError`."""

    def jacobian_sum(self) -> float:
        """Return the sum of `jacobian`, with each row weighted as it is in the likelihood."""
        freq = self.observations.freq
        return float(self.jacobian().sum() if freq is None else self.jacobian() @ freq)

    # The terms

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]:
        """Every term that a candidate may hold."""

    @property
    def written(self) -> tuple[Term, ...]:
        """The terms in the order in which the formulas name them."""
        return self.terms

    @abstractmethod
    def term_masks(self, masks: BoolArray) -> BoolArray:
        """Return which `terms` each candidate holds."""

    def code(self, term_masks: BoolArray) -> BoolArray:
        """Return the masks of the candidates that hold these terms: the inverse of `term_masks`."""
        return term_masks

    @abstractmethod
    def describe(self, masks: BoolArray) -> Sequence[str]:
        """Return each candidate's formula."""

    # Sampling weights, clusters and standard errors

    @property
    @abstractmethod
    def sampled(self) -> bool:
        """Whether the rows have sampling weights."""

    @property
    @abstractmethod
    def cov_type(self) -> str:
        """The kind of covariance, in statsmodels' words."""

    @property
    def robust(self) -> bool:
        """Whether the covariance is any other than the model's own."""
        return self.cov_type != "nonrobust"

    @property
    def standard_errors(self) -> str:
        """The kind of standard error in words; "" for the model's own."""
        if self.sampled:
            return "design-based sandwich"
        return {"cluster": "clustered", "nonrobust": ""}.get(self.cov_type, self.cov_type)

    @abstractmethod
    def with_clusters(self, clusters: IntArray) -> CandidateSet:
        """Return the same fits with clustered standard errors, unless they have a ``cov_type`` already."""

    def implied_clusters(self) -> IntArray | None:
        """Return the units that `cov_type` names, or raise if it allows for dependence and names none."""
        clusters = independent_units(self.cov_type, self.cov_groups())
        if clusters is None or (self.cov_type == SURVEY and clusters.max() + 1 == clusters.size):
            return None
        return cluster_codes(clusters)

    def clusters_of(self, cluster: Any, data: Any = None) -> IntArray:
        """Return each row's cluster as a code from 0, given a column's name or one value per row.

        The values may be for the rows used, or for all the rows of the data. A Series is matched by label.
        """
        if isinstance(cluster, str):
            cluster = self._cluster_column(cluster, data)
        if not isinstance(cluster, pd.Series):
            cluster = np.asarray(cluster)
        if cluster.ndim != 1:
            raise AicextError("cluster= takes one label per row. Combine several columns into one first.")
        return cluster_codes(self.used_rows.match(cluster, "cluster="))

    @property
    def used_rows(self) -> UsedRows:
        """Which of the rows that the user gave are in the likelihood."""
        seen = self.observations
        kept = np.ones(self.n_rows, dtype=bool) if seen.kept is None else seen.kept
        return UsedRows.marked(kept, seen.labels)

    @abstractmethod
    def cov_groups(self) -> pd.DataFrame | None:
        """Return ``cov_kwds["groups"]``, with one row per observation."""

    def _cluster_column(self, name: str, data: Any) -> Any:
        """Return a column of `data`, or else of the frame that was kept with the model."""
        if data is None:
            data = getattr(self.model.data, "frame", None)
        frame = pd.DataFrame() if data is None else as_frame(data)
        if name not in frame.columns:
            raise AicextError(
                f"cluster={name!r} is not among the columns that were kept with the fit."
                f"{suggestion(name, frame.columns)} Give the values themselves, as in cluster=data[{name!r}]."
            )
        return frame[name]
