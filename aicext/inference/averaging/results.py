"""Coefficients and predictions averaged over the candidates of a ranking."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from statsmodels.stats.contrast import ContrastResults

from aicext.design import linear_constraints
from aicext.display import plot_coefficients
from aicext.display.labels import Labels, chosen
from aicext.display.report import Advice, Report
from aicext.errors import AicextError, AicextWarning, check_choice, listing, quiet, warn
from aicext.families.mixed.adapter import MEANINGS
from aicext.inference.alignment import CoefficientAlignment, alignment_of
from aicext.inference.averaging import infinite
from aicext.inference.averaging.coefficients import AveragedCoefficients, Kind, average_coefficients
from aicext.inference.averaging.forecasts import averaged_forecast
from aicext.inference.averaging.standardize import STANDARDIZED, units_of
from aicext.inference.facts import caveats, facts
from aicext.inference.members import AveragedModels, members_of
from aicext.inference.prediction.averaged import AveragedPredictor, possible_scale
from aicext.inference.prediction.contrasts import COLUMNS, Contrasts
from aicext.inference.prediction.nested import NestedEffects
from aicext.inference.prediction.new_rows import RowValues
from aicext.inference.prediction.quantity import Quantity
from aicext.inference.prediction.results import AveragedPrediction, normal_quantile
from aicext.inference.prediction.scale import GroupColumns, Scale
from aicext.inference.prediction.survival import averaged_survival
from aicext.inference.tables import importance
from aicext.mle.prediction import linear_variance
from aicext.ranking.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MEANINGS = {
    "full": "A coefficient counts as 0 in a model that lacks it.",
    "conditional": "Each coefficient is averaged over the models that hold it.",
}


class AveragedResults(Contrasts):
    """Coefficients and predictions averaged over candidates by their weights; see `Selection.average`.

    With w a model's weight and d its estimate less the average, `bse` is √Σ w (se² + d²). `bse_adjusted`
    multiplies each se by t/z, at 97.5% and the model's residual degrees of freedom. Under QAIC each se is
    also multiplied by √c_hat, unless it is a robust one.

    Where the candidates differ in link, left side or offset, asking for coefficients raises `AicextError`,
    though `contrast`, `effects` and `predict` may still serve. A coefficient that is aliased, or whose
    meaning changes with the coding, is NaN, and `notes` says why. Separated or boundary fits with at most 1%
    of the weight are left out of the averages that their infinite estimates would swamp.

    Attributes
    ----------
    kind : {"full", "conditional"}
    standardize : bool
        Whether the coefficients are per standard deviation of their columns.
    random : {"zero", "known", "mean"}
        Which mean the mixed models predict.
    """

    def __init__(self, ranking: Ranking, kind: Kind, standardize: bool = False, random: str = "zero") -> None:
        check_choice("kind", kind, get_args(Kind))
        check_choice("random", random, MEANINGS)
        self.random = random
        self.kind, self.standardize, self._ranking = kind, bool(standardize), ranking
        self._members = members_of(ranking)
        self._predictors: dict[tuple[Scale, bool], AveragedPredictor] = {}

    @cached_property
    def _alignment(self) -> CoefficientAlignment:
        return alignment_of(self._ranking)

    @cached_property
    def _finite_members(self) -> list[AveragedModels]:
        """The members without the negligible fits that may be infinite; none if there are no such fits."""
        negligible = infinite.negligible_rows(self._ranking)
        if negligible.size == 0:
            return []
        rows = np.delete(np.arange(len(self._ranking)), negligible)
        return members_of(self._ranking.subset(rows, keeps_leaders=False))

    @cached_property
    def _coefficients(self) -> AveragedCoefficients:
        """The averages. A summary reads them here, since it prints the cautions that `_averaged` warns of."""
        if self._refusal:
            raise AicextError(self._refusal)
        average = average_coefficients(self._members, self._alignment, self.kind)
        if self._finite_members:
            rest = average_coefficients(self._finite_members, self._alignment, self.kind)
            average = infinite.finite_coefficients(average, rest)
        if self._nested:
            known = np.where(self._nested.without_errors(average.names), np.nan, 1.0)
            both = np.outer(known, known)
            average = replace(average, cov=average.cov * both, adjusted_cov=average.adjusted_cov * both)
        return (
            average.scaled(units_of(average.names, self._members, self._alignment))
            if self.standardize
            else average
        )

    @cached_property
    def _refusal(self) -> str | None:
        """Why there are no averaged coefficients, and what there is instead."""
        refusal = self._alignment.refusal
        if not (refusal and (scale := possible_scale(self._members))):
            return refusal
        argument = "" if scale == "response" else f"scale={scale!r}"
        return (
            f"{refusal} Predictions may still be averaged, with .predict({argument}), and so may the effect "
            f"of a column, with .effects(column{argument and ', '}{argument}) or .contrast."
        )

    @cached_property
    def _averaged(self) -> AveragedCoefficients:
        """The averages, with a warning the first time if there are cautions."""
        if self._cautions:
            warn(" ".join(self._cautions))
        return self._coefficients

    @cached_property
    def _cautions(self) -> list[str]:
        """Why some of the averages are missing, or should not be believed."""
        return _doubts_in_words(self._coefficients.doubts) + infinite.cautions(
            self._ranking, self._coefficients
        )

    def _series(self, values: Any) -> pd.Series[float]:
        return pd.Series(values, index=self._averaged.names, dtype=float, copy=True)

    @property
    def params(self) -> pd.Series[float]:
        """The averaged coefficients. Scales, shapes and thresholds are not among them."""
        return self._series(self._averaged.params)

    @property
    def bse(self) -> pd.Series[float]:
        """The unconditional standard errors."""
        return self._series(np.sqrt(self._averaged.cov.diagonal()))

    @property
    def bse_adjusted(self) -> pd.Series[float]:
        """The unconditional standard errors, adjusted for small samples."""
        return self._series(np.sqrt(self._averaged.adjusted_cov.diagonal()))

    @property
    def mc_error(self) -> pd.Series[float]:
        """The Monte Carlo standard errors of `params` if the models are a sample, and otherwise 0."""
        return self._series(self._averaged.mc_error)

    @property
    def tvalues(self) -> pd.Series[float]:
        """`params` over `bse_adjusted`."""
        return self.params / self.bse_adjusted

    @property
    def pvalues(self) -> pd.Series[float]:
        """Two-sided normal p-values of `tvalues`."""
        return self._series(2 * special.ndtr(-np.abs(self.tvalues.to_numpy())))

    def cov_params(self) -> pd.DataFrame:
        """Return the unconditional covariance, whose diagonal is the square of `bse`."""
        return pd.DataFrame(self._averaged.cov, self._averaged.names, self._averaged.names, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `params` ± z × `bse_adjusted`, in columns 0 and 1, for a level of 1 − `alpha`."""
        half = normal_quantile(alpha) * self.bse_adjusted
        return pd.DataFrame({0: self.params - half, 1: self.params + half})

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear hypotheses one by one, by the adjusted covariance and the normal distribution.

        They are given as in statsmodels: as text such as ``"x1 = x2"``, a matrix, or a pair (R, q).
        """
        average = self._averaged
        matrix, targets = linear_constraints(r_matrix, average.names)
        used = matrix.any(axis=0)
        if unknown := list(compress(average.names, used & np.isnan(average.params))):
            raise AicextError(
                f"{listing(unknown)} has no average to test; .notes says why. Leave it out of the hypothesis."
            )
        effect = matrix[:, used] @ average.params[used]
        sd = np.sqrt(linear_variance(matrix[:, used], average.adjusted_cov[np.ix_(used, used)]))
        with np.errstate(all="ignore"):
            statistic = (effect - targets) / sd
        return ContrastResults(
            effect=effect, statistic=statistic, sd=sd, df_denom=np.inf, distribution="norm"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of these averages should know."""
        ranking = self._ranking
        if self._refusal:
            return (self._refusal, *caveats(ranking))
        notes = (
            [STANDARDIZED] * self.standardize + self._cautions + infinite.remarks(ranking, self._coefficients)
        )
        if margins := _margins(ranking):
            notes.append(
                f"In a model with their interaction, the coefficients of {listing(margins)} are effects "
                "where the partner is zero or at its reference level. They are averaged all the same."
            )
        if absorbed := dict.fromkeys(own.term for each in self._members if (own := each.regressors.absorbed)):
            statement = f"The effects of {listing(absorbed)} are absorbed with the intercept, and not listed."
            notes.append(Advice(f"{statement} Compare levels with .effects() or .contrast().", statement))
        notes += self._nested.notes if self._nested else []
        if any(each.group.candidates.mixed for each in self._members):
            notes.append(f"Mixed models predict the {MEANINGS[self.random]}; see .average(random=).")
        if (c_hat := max(each.overdispersion for each in self._members)) > 1:
            notes.append(f"Each model's standard errors are multiplied by the root of c_hat = {c_hat:.4g}.")
        return (*notes, *caveats(ranking))

    def _predictor(self, scale: Scale, finite: bool = False) -> AveragedPredictor:
        check_choice("scale", scale, get_args(Scale))
        if (scale, finite) not in self._predictors:
            members = self._finite_members if finite else self._members
            self._predictors[scale, finite] = AveragedPredictor(members, scale, self.random)
        return self._predictors[scale, finite]

    def predict(
        self,
        exog: Any = None,
        *,
        scale: Scale = "response",
        offset: RowValues = None,
        exposure: RowValues = None,
        exog_infl: RowValues = None,
    ) -> pd.Series[float] | pd.DataFrame:
        """Average the candidates' predictions of the mean, after the inverse link, by their full weights.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows, as a pandas or Polars frame or a dict; by default the fitted rows.
        scale : {"response", "original", "link"}
            For a left side such as ``np.log(y)``, "response" predicts that side. "original" predicts the
            mean of ``y`` by smearing, which also averages candidates with different left sides. "link"
            gives the linear predictor, where the candidates share a link.
        offset, exposure, exog_infl : str, float or array_like, optional
            For the new rows. Needed unless the fit had them as column names.

        Returns
        -------
        Series, or for a response of labels a DataFrame of their probabilities
            NaN on a row with a missing value. A mixed model predicts the mean that `random` names.
        """
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl}
        return self._predictor(scale).predict(exog, given)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        scale: Scale = "response",
        offset: RowValues = None,
        exposure: RowValues = None,
        exog_infl: RowValues = None,
        weights: RowValues = None,
    ) -> AveragedPrediction:
        """Return `predict` with standard errors and intervals; see its ``summary_frame()``.

        Normal linear models also get intervals for a new observation. If they are weighted, those need
        the precision `weights` of the new rows, unless the column that held them is in `exog`.
        """
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl, "weights": weights}
        errors = not (self._nested and self._nested.withhold())
        return self._with_errors(
            scale, lambda predictor: predictor.get_prediction(exog, given, errors), scale == "link"
        )

    @cached_property
    def _nested(self) -> NestedEffects | None:
        """The effects of the best model whose errors its covariance leaves out, if there are any."""
        return NestedEffects.of_row(self._ranking, 0)

    def _with_errors(
        self, scale: Scale, estimate: Callable[[AveragedPredictor], AveragedPrediction], unbounded: bool
    ) -> AveragedPrediction:
        """Estimate something, allowing for infinite fits. If it is `unbounded` it is infinite too."""
        prediction = estimate(self._predictor(scale))
        if self._finite_members:
            # Any warning was given just now. A refusal means that only the negligible fits use a keyword.
            with quiet(AicextWarning), suppress(AicextError):
                rest = estimate(self._predictor(scale, finite=True))
                prediction = infinite.finite_prediction(prediction, rest, means=unbounded)
        infinite.warn_of_meaningless_intervals(self._ranking, prediction, means_hold=not unbounded)
        return prediction

    @property
    def _group_columns(self) -> Sequence[GroupColumns]:
        return [(each.regressors, each.columns) for each in self._members]

    def _estimate(self, quantity: Quantity, scale: Scale, alpha: float) -> pd.DataFrame:
        is_ratio = quantity.kind != "difference"
        errors = not (self._nested and self._nested.withhold(quantity))
        found = self._with_errors(
            scale, lambda predictor: predictor.estimate(quantity, errors), is_ratio or scale == "link"
        )
        se = found.se_mean / found.predicted_mean if is_ratio else found.se_mean
        return pd.DataFrame(
            np.column_stack([found.predicted_mean, se, found.conf_int(alpha)]), found.row_labels, COLUMNS
        )

    def survival_curves(
        self,
        exog: Any,
        times: ArrayLike,
        *,
        alpha: float = 0.05,
        offset: RowValues = None,
        strata: RowValues = None,
    ) -> pd.DataFrame:
        """Average the survival models' chances that each new row outlives each time.

        Parameters
        ----------
        exog : DataFrame
            New rows, whose values are taken to hold from time 0 on.
        times : array_like
        alpha : float, default 0.05
            The intervals have the level 1 − `alpha`, and are made on the log-log scale.
        offset, strata : str or array_like, optional
            For the new rows. Needed unless the fit had them as a column's name, or in its formula.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``, by row and time. NaN on a row with a missing
            value, and for a Cox model beyond the last time at which the row's stratum was observed.
        """
        curves = averaged_survival(self._members, exog, times, {"offset": offset, "strata": strata})
        infinite.warn_of_meaningless_intervals(self._ranking, curves, means_hold=True)
        return curves.summary_frame(alpha).set_axis(["estimate", "se", "ci_lower", "ci_upper"], axis=1)

    def forecast(
        self, steps: int = 1, exog: Any = None, *, alpha: float = 0.05, scale: str = "response"
    ) -> pd.DataFrame:
        """Average the forecasts of time-series models by their full weights.

        Parameters
        ----------
        steps : int
            How many periods to forecast, from the end of the series.
        exog : DataFrame, optional
            A row for each step, with the columns that the regressors need.
        alpha : float
            The limits hold a future value with probability 1 − `alpha`. They are quantiles of the weighted
            mixture of the models' forecasts, each of which takes its own estimates as known.
        scale : {"response", "original"}
            For a left side such as ``np.log(y)``, whether to forecast that side or ``y``.

        Returns
        -------
        DataFrame
            ``mean``, ``mean_se``, ``mean_ci_lower`` and ``mean_ci_upper``, as statsmodels names those of a
            forecast, on the continued index of the series.
        """
        check_choice("scale", scale, ["response", "original"])
        return averaged_forecast(self._ranking, steps, exog, alpha, original=scale == "original")

    def _ratio_name(self) -> str:
        return self._members[0].regressors.checked_ratio_name()

    def summary_frame(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return the numbers of `summary`, one row for each coefficient.

        The columns are ``estimate``, ``se``, ``se_adjusted``, ``statistic``, ``pvalue``, ``ci_lower``,
        ``ci_upper`` and ``weight``. With `exponentiate` the standard errors stay on the log scale.
        """
        return self._frame(self._averaged, alpha, exponentiate)

    def _frame(self, average: AveragedCoefficients, alpha: float, exponentiate: bool) -> pd.DataFrame:
        if exponentiate:
            self._ratio_name()
        params, error = average.params, np.sqrt(average.adjusted_cov.diagonal())
        half, shown = normal_quantile(alpha) * error, np.exp if exponentiate else np.asarray
        with np.errstate(all="ignore"):
            columns = {
                "estimate": shown(params),
                "se": np.sqrt(average.cov.diagonal()),
                "se_adjusted": error,
                "statistic": params / error,
                "pvalue": 2 * special.ndtr(-np.abs(params / error)),
                "ci_lower": shown(params - half),
                "ci_upper": shown(params + half),
                "weight": average.weight,
            }
        return pd.DataFrame(columns, average.names)

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Report:
        """Return a statsmodels summary of the coefficients, with intervals of level 1 − `alpha`.

        With `exponentiate`, estimates and limits are shown as odds or rate ratios.
        """
        frame = self._frame(self._coefficients, alpha, exponentiate)
        estimates = {"coef": "estimate", "std err": "se", "adjusted": "se_adjusted"}
        estimates = {self._ratio_name(): "estimate"} if exponentiate else estimates
        table = {
            "": list(frame.index),
            **{heading: _significant_digits(frame[name]) for heading, name in estimates.items()},
            "z": _decimals(frame["statistic"], 2),
            "P>|z|": _decimals(frame["pvalue"], 3),
            f"[{alpha / 2:g}": _significant_digits(frame["ci_lower"]),
            f"{1 - alpha / 2:g}]": _significant_digits(frame["ci_upper"]),
            "weight": _decimals(frame["weight"], 3),
        }
        legend = (
            f"{_MEANINGS[self.kind]} Tests and intervals use the adjusted standard error. "
            "The last column is the weight of the models that hold the coefficient."
        )
        return Report(self._title, facts(self._ranking), table, [legend, *self.notes], [""], frame=frame)

    @property
    def _title(self) -> str:
        return f"Model-averaged coefficients ({self.kind} average)"

    def plot(
        self,
        ax: Axes | None = None,
        *,
        alpha: float = 0.05,
        exponentiate: bool = False,
        intercept: bool = False,
        terms: str | Sequence[str] | None = None,
        sort: bool = False,
        labels: Labels = None,
        limits: Sequence[float] | None = None,
    ) -> Figure:
        """Draw the coefficients with intervals of level 1 − `alpha`, as ratios if `exponentiate`.

        Parameters
        ----------
        intercept : bool
            Whether to draw the intercept. It is drawn anyway if there is nothing else.
        terms : str or list of str, optional
            The terms or coefficients to draw, in this order.
        sort : bool
            Whether to order them by their estimates instead, the largest first.
        labels : dict, optional
            What to show for a column of the data, a term or a coefficient.
        limits : (float, float), optional
            The ends of the axis. An interval that passes one ends in an arrow.
        """
        table = self.conf_int(alpha).set_axis(["lower", "upper"], axis=1)
        table["estimate"], table["weight"] = self.params, self._averaged.weight
        slopes = table[[name.rpartition(":")[2] not in ("Intercept", "const") for name in table.index]]
        if terms is not None:
            table = table.loc[chosen(list(table.index), terms)]
        elif not (intercept or slopes.empty):
            table = slopes
        table = table.assign(infinite=table.index.isin(self._averaged.infinite))
        if sort:
            table = table.sort_values("estimate", ascending=False, kind="stable")
        ratio = self._ratio_name() if exponentiate else None
        name = (ratio or "coefficient") + " per SD" * self.standardize
        label = f"{name}: {self.kind} average and {100 * (1 - alpha):g}% interval"
        return plot_coefficients(table, ax, label=label, ratios=exponentiate, labels=labels, limits=limits)

    def _report(self) -> Report:
        if not self._alignment.refusal:
            return self.summary()
        return Report(self._title, facts(self._ranking), {}, self.notes)

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        return AveragedResults, (self._ranking, self.kind, self.standardize, self.random)


def _significant_digits(values: Iterable[float]) -> list[str]:
    return ["nan" if np.isnan(value) else f"{value:#.4g}".removesuffix(".") for value in values]


def _decimals(values: Iterable[float], places: int) -> list[str]:
    return [f"{value:.{places}f}" for value in values]


def _doubts_in_words(doubts: dict[str, str]) -> list[str]:
    way_out = (
        "Drop redundant columns, give the candidates one coding, or keep one kind with .subset(). "
        ".effects() and .contrast() do not depend on the coding."
    )
    statements = (
        f"No average is given for {listing(name for name in doubts if doubts[name] == reason)}: {reason}."
        for reason in dict.fromkeys(doubts.values())
    )
    return [Advice(f"{statement} {way_out}", statement) for statement in statements]


def _margins(ranking: Ranking) -> list[str]:
    """Name the terms that lie within an interaction which some candidates hold."""
    table = importance(ranking)
    held = [term for term in ranking.terms if term.factors and table["share"].get(term.name, 0) > 0]
    interactions = [term for term in held if len(term.factors) > 1]
    return [term.name for term in held if any(term.is_margin_of(other) for other in interactions)]
