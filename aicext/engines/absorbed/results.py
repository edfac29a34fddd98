"""The result of a linear fit whose absorbed factors have too many dummies for a statsmodels model."""

from __future__ import annotations

import copy
from itertools import compress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.regression.linear_model import PredictionResults
from statsmodels.stats.contrast import ContrastResults

from aicext._utils.dummies import indicators
from aicext._utils.types import BoolArray, FloatArray, Sparse
from aicext.design import MAX_COLUMNS, PRECISIONS, SHIFTS, RowKeyword, linear_constraints, new_frame
from aicext.display.report import Report
from aicext.engines.absorbed.covariance import AbsorbedCovariances
from aicext.engines.linear.reduced import ReducedResults
from aicext.engines.statistics import FitStatistics
from aicext.errors import AicextError, listing, warn
from aicext.mle.prediction import linear_variance

if TYPE_CHECKING:
    from aicext.engines.absorbed.engine import AbsorbedEngine


class AbsorbedResults(ReducedResults):
    """One linear model with absorbed factors. All its numbers are those of the regression on dummies.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        With an entry for each dummy. `cov_params` and `summary` leave out the dummies and the intercept.
        These have no standard errors where several factors are absorbed.
    llf, k, nobs, aic, bic, df_resid, scale : float
        `scale` is the estimate of the variance.
    fittedvalues, resid : Series
    aliased : tuple of str
        The columns that were dropped, as are those that are constant within the levels.
    candidates, mask
        The engine and the mask of the fit, by which it can be ranked or measured again.
    """

    def __init__(self, engine: AbsorbedEngine, mask: BoolArray) -> None:
        errors, model_based = AbsorbedCovariances(engine), engine.estimates(mask[None])
        estimates = errors.robust(model_based) if engine.robust else model_based
        super().__init__(engine, mask, estimates, errors.of_log_scale(model_based))
        self.candidates, self.mask, self.df_resid = engine, mask, float(model_based.df_resid[0])
        self._df_of_tests = float(estimates.df_resid[0])
        self.aliased = tuple(compress(estimates.names, estimates.aliased[0]))
        self._slopes, self._slope_cov = estimates.params[0], estimates.cov[0]
        self._means, self._of_levels = engine.level_means().values, errors.of_levels(mask[None], np.ones(1))
        # The first column is the constant that stands for the dummies.
        self._cov = self._cov.iloc[1 : self._columns.size, 1 : self._columns.size]
        self._listed = self.params.index[1:]
        self._notes: list[str] = []
        self._warning = ""
        self._redundancy = engine.regressors().redundancy()
        dummies, by_level = self._dummies()
        values, centred = self._estimate(by_level, 0.0)
        # With several factors each variance would take a solve of its own.
        variances = 0 * values if engine.levels.several else self._variances(by_level, centred)
        self.params = self._with_dummies(self.params, values, dummies)
        self.bse = self._with_dummies(self.bse, np.sqrt(np.where(variances > 0, variances, np.nan)), dummies)

    def withhold_errors(self, parameters: BoolArray, note: str, warning: str) -> None:
        """Give NaN for the standard errors of some parameters, and with a `warning` for predictions'."""
        self.bse, self._notes, self._warning = self.bse.mask(parameters), [note], warning

    def _with_dummies(
        self, listed: pd.Series[float], values: FloatArray, dummies: dict[int, list[str]]
    ) -> pd.Series[float]:
        """Join the entries of the columns and of the `_dummies`, each where its term stands."""
        design, ends = self._design, np.cumsum(list(map(len, dummies.values())))
        of_term = dict(
            zip(dummies, map(pd.Series, np.split(values, ends[:-1]), dummies.values()), strict=True)
        )
        pieces, start = [], 0
        for block in (design.blocks[at] for at in design.formula(self.candidates.response, self.mask).blocks):
            end = start + len(block.columns)
            pieces.append(of_term.get(block.term, listed.iloc[start:end]))
            start = end
        return pd.concat([*pieces, listed.iloc[start:]])

    def _dummies(self) -> tuple[dict[int, list[str]], Sparse]:
        """Return patsy's names of the intercept and the dummies by term, and each as a sum of effects.

        The first term holds the constant, and so the effect of the first level of each other factor.
        """
        design, engine, size = self._design, self.candidates, len(self._means)
        starts = np.cumsum([0, *engine.levels.counts[:-1]])
        constant = sparse.csr_array(indicators(starts, size).sum(axis=0)[None])
        names, combinations = ({}, []) if design.terms[0].factors else ({0: ["Intercept"]}, [constant])
        for key, factor, start in zip(engine.spec.absorbed, engine.absorbed_factors, starts, strict=True):
            labels = [level if isinstance(level, str) else repr(level) for level in factor.levels or ()]
            places = start + np.arange(factor.width)
            differences = indicators(places, size) - indicators(0 * places + start, size)
            if term := design.absorbed[key]:
                names[term] = [f"{factor.name}[T.{label}]" for label in labels[1:]]
                combinations.append(differences[1:])
            else:
                names[term] = [f"{factor.name}[{label}]" for label in labels]
                combinations.append(differences + constant[0 * places])
        return names, sparse.vstack(combinations, format="csr")

    def _estimate(self, by_level: Sparse, exog: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return combinations of the levels' effects plus the slopes times `exog`, and the centred `exog`."""
        means = by_level @ self._means
        centred = exog - means[:, :-1]
        return means[:, -1] + centred @ self._slopes, centred

    def _variances(self, by_level: Sparse, centred: FloatArray) -> FloatArray:
        added = self._of_levels.added_variance(by_level, centred)
        return np.asarray(np.maximum(linear_variance(centred, self._slope_cov) + added, 0))

    def _predicted(
        self, frame: pd.DataFrame | None, offset: Any
    ) -> tuple[pd.Series[float], Sparse, FloatArray]:
        """Return the means of new rows or of the fitted ones, with their dummies and centred columns."""
        design, own = self._design, self._columns
        levels = self.candidates.levels_of(frame)
        exog, by_level = np.zeros((levels.missing.size, self._slopes.size)), levels.dummies()
        exog[:, own] = design.exog_of(own) if frame is None else design.transform(frame, own)
        unlinked = ~(self._redundancy.estimable(by_level) | levels.missing)
        if unlinked.any():
            warn(
                f"{unlinked.sum():,} of {unlinked.size:,} rows are predicted as NaN. They combine levels "
                "that no chain of fitted rows links, so the data do not determine the sum of their effects."
            )
        exog[levels.missing | unlinked] = np.nan
        mean, centred = self._estimate(by_level, exog)
        mean += self._row_values(SHIFTS, offset, frame, 0.0)
        return pd.Series(mean, design.labels if frame is None else frame.index), by_level, centred

    def predict(self, exog: Any = None, *, offset: Any = None) -> pd.Series[float]:
        """Return the mean of the left side on new rows or on the fitted ones, with their offset."""
        return self._predicted(None if exog is None else new_frame(exog), offset)[0]

    def get_prediction(
        self, exog: Any = None, *, offset: Any = None, weights: Any = None
    ) -> PredictionResults:
        """Return `predict` with intervals for the mean and for a new observation, as ``sm.WLS`` does.

        `weights` are the precision weights of the observations to come. By default they are read from the
        column that the fit named, and are 1 where the new rows lack it.
        """
        frame = None if exog is None else new_frame(exog)
        mean, by_level, centred = self._predicted(frame, offset)
        if self._warning:
            warn(self._warning)
        return PredictionResults(
            mean.to_numpy(),
            np.full(mean.size, np.nan) if self._warning else self._variances(by_level, centred),
            self.scale / self._row_values(PRECISIONS, weights, frame, 1.0),
            df=self.df_resid,
            dist="t" if self.use_t else "norm",
            row_labels=mean.index,
        )

    def _row_values(
        self, keywords: tuple[str, ...], given: Any, frame: pd.DataFrame | None, default: float
    ) -> FloatArray | float:
        """Return the offsets or the precision weights of the rows to predict."""
        regressors = self.candidates.regressors()
        keyword = next(filter(regressors.has, keywords), None)
        source = RowKeyword(keywords[0]) if keyword is None else regressors.row_keyword(keyword)
        if given is not None:
            return source.read(given, frame, regressors.labels if frame is None else frame.index)
        if keyword is not None and frame is None:
            return regressors.aligned(keyword)
        if keyword is None or frame is None or (keywords == PRECISIONS and not source.is_in(frame)):
            return default
        return source.read(None, frame, frame.index)

    @property
    def fittedvalues(self) -> pd.Series[float]:
        """The mean of the left side on the fitted rows."""
        return self.predict()

    @property
    def resid(self) -> pd.Series[float]:
        """The left side less `fittedvalues`."""
        return self.fittedvalues.rsub(self._design.endog(self.candidates.response))

    @property
    def rsquared(self) -> float:
        """The share of the sum of squares that is explained, by the effects and the other columns."""
        return float(self._statistics.r2()["r2"][0])

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the degrees of freedom."""
        return float(self._statistics.adj_r2()["adj_r2"][0])

    @property
    def _statistics(self) -> FitStatistics:
        return FitStatistics(self.candidates, self.mask[None], np.array([self.llf]), np.array([self.k]))

    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> ContrastResults:
        """Test linear hypotheses one by one, as in statsmodels. A matrix has the columns of `cov_params`."""
        return self._slopes_alone().t_test(self._constraints(r_matrix), use_t=use_t)

    def wald_test(self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True) -> ContrastResults:
        """Test the hypotheses of `t_test` together, as in statsmodels."""
        return self._slopes_alone().wald_test(self._constraints(r_matrix), use_f=use_f, scalar=scalar)

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """Do as `wald_test`, with the F distribution."""
        return self.wald_test(r_matrix, use_f=True)

    def _constraints(self, hypotheses: Any) -> tuple[FloatArray, FloatArray]:
        names = self._cov.index
        matrix, targets = linear_constraints(hypotheses, list(names))
        if unknown := list(names[matrix.any(axis=0) & names.isin(self.aliased)]):
            raise AicextError(
                f"{listing(unknown)} has no estimate to test, since its column is aliased, as one is that is "
                "constant within the levels. Leave it out of the hypothesis."
            )
        return matrix, targets

    def _slopes_alone(self) -> LikelihoodModelResults:
        """Return as much of a statsmodels result as its Wald tests read."""
        model = SimpleNamespace(data=SimpleNamespace(cov_names=list(self._cov.index)))
        params = self.params[self._cov.index].to_numpy()
        result = LikelihoodModelResults(model, params, self._cov.to_numpy(), use_t=self.use_t)
        result.df_resid = self._df_of_tests
        return result

    def summary(self, alpha: float = 0.05) -> Report:
        brief, absorbed = copy.copy(self), self.candidates.regressors()
        brief.params, brief.bse = self.params[self._listed], self.bse[self._listed]
        errors = self.candidates.standard_errors or "model-based"
        facts = {"Absorbed": absorbed.description, "Standard errors": errors}
        notes = self._notes.copy()
        if self.aliased:
            notes.append(f"Aliased columns, dropped and not counted in k: {listing(self.aliased)}.")
        if self.candidates.has_aliased_dummies:
            notes.append(
                "Some dummies are aliased and not counted in k, as when the levels fall into groups that no "
                "row links. Compare effects only within such a group."
            )
        return brief._report(alpha, facts, notes)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        absorbed = self.candidates.regressors()
        message = (
            f"This result has no {name!r}, since the dummies of {absorbed.term!r} were absorbed and it is no "
            "statsmodels result. For one, "
        )
        if absorbed.n_levels + len(self._design.column_names) <= MAX_COLUMNS:
            message += "name a contrast in the formula, as in C(g, Treatment), which keeps the dummies."
        else:
            message += "take the rows of at most 1,000 of the levels: all the dummies are too many columns."
        # The package's own functions ask a result for its model first, and should pass on this reason.
        raise AicextError(message) if name == "model" else AttributeError(message)
