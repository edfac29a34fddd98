"""Coefficients and predictions averaged over the candidates of a ranking."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import pandas as pd
from scipy import special

from aicext.display import plot_coefficients
from aicext.display.report import Report
from aicext.errors import AicextError, AicextWarning, check_choice, listing, quiet, warn
from aicext.inference.alignment import CoefficientAlignment, scale_name
from aicext.inference.averaging import infinite
from aicext.inference.averaging.coefficients import Averaged, Kind, averaged, pool_of
from aicext.inference.facts import caveats, facts
from aicext.inference.members import AveragedModels, members_of
from aicext.inference.prediction.averaged import AveragedPrediction, AveragedPredictor, Scale, normal_quantile
from aicext.inference.tables import importance
from aicext.ranking.problem import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from aicext.inference.prediction.new_rows import RowValues

_RATIOS = {"logit": "odds ratio", "log": "ratio", "cloglog": "hazard ratio", "PHReg": "hazard ratio"}


class AveragedResults:
    """Coefficients and predictions averaged over candidates by their weights; see `Selection.average`.

    With w a model's weight and d its estimate less the average, `bse` is √Σ w (se² + d²). `bse_adjusted`
    multiplies each se by t/z, at 97.5% and the model's residual degrees of freedom. Under QAIC each se is
    also multiplied by √c_hat, unless it is a robust one.

    Where the candidates differ in link, left side or offset, asking for coefficients raises `AicextError`,
    though `predict` may still serve. A coefficient that is aliased, or whose meaning changes with the
    coding, is NaN, and `notes` says why. Separated or boundary fits with at most 1% of the weight are left
    out of the averages that their infinite estimates would swamp.

    Attributes
    ----------
    kind : {"full", "conditional"}
    """

    def __init__(self, ranking: Ranking, kind: Kind) -> None:
        check_choice("kind", kind, get_args(Kind))
        self.kind, self._ranking = kind, ranking
        self._members = members_of(ranking)
        self._forecasters: dict[tuple[str, bool], AveragedPredictor] = {}

    @cached_property
    def _pool(self) -> CoefficientAlignment:
        return pool_of(self._ranking)

    @cached_property
    def _rest(self) -> list[AveragedModels]:
        """The members without the lightest fits at a limit; none if there are no such fits."""
        light = infinite.light_rows(self._ranking)
        if light.size == 0:
            return []
        return members_of(self._ranking.subset(np.delete(np.arange(len(self._ranking)), light), False))

    @cached_property
    def _mended(self) -> tuple[Averaged, list[str]]:
        """The averages, and the names of those that leave out the lightest fits at a limit."""
        if self._pool.refusal:
            raise AicextError(self._pool.refusal + self._way_to_predict())
        whole = averaged(self._members, self._pool, self.kind)
        if not self._rest:
            return whole, []
        return infinite.mended(whole, averaged(self._rest, self._pool, self.kind))

    @property
    def _quietly_averaged(self) -> Averaged:
        return self._mended[0]

    def _way_to_predict(self) -> str:
        """Offer averaged predictions in place of coefficients, if they can be had."""
        for scale, call in (("response", ".predict()"), ("original", ".predict(scale='original')")):
            with suppress(AicextError):
                self._forecaster(cast(Scale, scale))
                return f" Predictions may still be averaged, with {call}."
        return ""

    @cached_property
    def _averaged(self) -> Averaged:
        if self._cautions:
            warn(" ".join(self._cautions))
        return self._quietly_averaged

    @cached_property
    def _cautions(self) -> tuple[str, ...]:
        """Why some of the averages are missing, or should not be believed."""
        found = self._quietly_averaged
        return (*_doubts_in_words(found.doubts), *infinite.caution(self._ranking, found))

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
        return self._series(np.sqrt(self._averaged.adjusted))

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

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of these averages should know."""
        ranking = self._ranking
        if self._pool.refusal:
            return (self._pool.refusal, *caveats(ranking))
        notes = [*self._cautions, *infinite.remarks(ranking, *self._mended)]
        if margins := _margins(ranking):
            notes.append(
                f"In a model with their interaction, the coefficients of {listing(margins)} are effects "
                "where the partner is zero or at its reference level. They are averaged all the same."
            )
        if (c_hat := max(each.overdispersion for each in self._members)) > 1:
            notes.append(f"Each model's standard errors are multiplied by the root of c_hat = {c_hat:.4g}.")
        return (*notes, *caveats(ranking))

    def _forecaster(self, scale: Scale, rest: bool = False) -> AveragedPredictor:
        check_choice("scale", scale, get_args(Scale))
        if (scale, rest) not in self._forecasters:
            self._forecasters[scale, rest] = AveragedPredictor(self._rest if rest else self._members, scale)
        return self._forecasters[scale, rest]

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
        scale : {"response", "original"}
            For a left side such as ``np.log(y)``, "response" predicts that side. "original" predicts the
            mean of ``y`` by smearing, which also averages candidates with different left sides.
        offset, exposure, exog_infl : str, float or array_like, optional
            For the new rows. Needed unless the fit had them as column names.

        Returns
        -------
        Series, or for a response of labels a DataFrame of their probabilities
            NaN on a row with a missing value. A mixed model predicts with its random effects at 0.
        """
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl}
        return self._forecaster(scale).predict(exog, given)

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
        found = self._forecaster(scale).get_prediction(exog, given)
        if self._rest:
            # Their warnings were given above, and they may not need all that the other models do.
            with quiet(AicextWarning), suppress(AicextError):
                rest = self._forecaster(scale, rest=True).get_prediction(exog, given)
                found = infinite.mended_prediction(found, rest)
        infinite.warn_of_limits(self._ranking, found)
        return found

    def _ratio_name(self) -> str:
        regressors = self._members[0].regressors
        scale = scale_name(regressors)
        if scale == "identity" and not regressors.part.fits.left_is_transformed:
            raise AicextError(
                "exponentiate=True needs a log or logit scale, but these coefficients are differences."
            )
        return _RATIOS.get(scale, "exp(coef)")

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Report:
        """Return a statsmodels summary of the coefficients, with intervals of level 1 − `alpha`.

        With `exponentiate`, estimates and limits are shown as odds or rate ratios.
        """
        found = self._quietly_averaged
        error = np.sqrt(found.adjusted)
        half = normal_quantile(alpha) * error
        with np.errstate(all="ignore"):
            limits, z = (
                np.array([found.params, found.params - half, found.params + half]),
                found.params / error,
            )
            limits = np.exp(limits) if exponentiate else limits
        columns = {self._ratio_name(): limits[0]} if exponentiate else {"coef": limits[0]}
        if not exponentiate:
            columns |= {"std err": np.sqrt(found.cov.diagonal()), "adjusted": error}
        table = pd.DataFrame({"": found.names} | {name: _digits(values) for name, values in columns.items()})
        table["z"], table["P>|z|"] = _fixed(z, 2), _fixed(2 * special.ndtr(-np.abs(z)), 3)
        table[f"[{alpha / 2:g}"], table[f"{1 - alpha / 2:g}]"] = _digits(limits[1]), _digits(limits[2])
        table["weight"] = _fixed(found.weight, 3)
        meaning = {
            "full": "A coefficient counts as 0 in a model that lacks it.",
            "conditional": "Each coefficient is averaged over the models that hold it.",
        }[self.kind]
        legend = (
            f"{meaning} Tests and intervals use the adjusted standard error. "
            "The last column is the weight of the models that hold the coefficient."
        )
        return Report(self._title, facts(self._ranking), table, [legend, *self.notes], [""])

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
    ) -> Figure:
        """Draw the coefficients with intervals of level 1 − `alpha`, as ratios if `exponentiate`.

        The intercept is left out, unless `intercept` asks for it or there is nothing else.
        """
        table = self.conf_int(alpha).set_axis(["lower", "upper"], axis=1)
        table["estimate"], table["weight"] = self.params, self._averaged.weight
        slopes = table[[name.rpartition(":")[2] not in ("Intercept", "const") for name in table.index]]
        ratio = self._ratio_name() if exponentiate else None
        label = f"{ratio or 'coefficient'}: {self.kind} average and {100 * (1 - alpha):g}% interval"
        return plot_coefficients(
            table if intercept or slopes.empty else slopes, ax, label=label, ratios=exponentiate
        )

    def _report(self) -> Report:
        if not self._pool.refusal:
            return self.summary()
        return Report(self._title, facts(self._ranking), pd.DataFrame(), self.notes)

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        return AveragedResults, (self._ranking, self.kind)


def _digits(values: Any) -> list[str]:
    return ["nan" if np.isnan(value) else f"{value:#.4g}".removesuffix(".") for value in values]


def _fixed(values: Any, places: int) -> list[str]:
    return [f"{value:.{places}f}" for value in values]


def _doubts_in_words(doubts: dict[str, str]) -> list[str]:
    return [
        f"No average is given for {listing(name for name in doubts if doubts[name] == reason)}: {reason}. "
        "Drop redundant columns, give the candidates one coding, or keep one kind with .subset()."
        for reason in dict.fromkeys(doubts.values())
    ]


def _margins(ranking: Ranking) -> list[str]:
    """Name the terms that lie within an interaction which some candidates hold."""
    table = importance(ranking)
    held = [term for term in ranking.terms if term.factors and table["share"].get(term.name, 0) > 0]
    interactions = [term for term in held if len(term.factors) > 1]
    return [term.name for term in held if any(term.factors < other.factors for other in interactions)]
