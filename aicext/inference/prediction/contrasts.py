"""The calls for contrasts and effects, which an average and a bootstrap of the selection share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from aicext import display
from aicext.display.labels import Labels, checked, relabelled
from aicext.errors import check_alpha
from aicext.inference.prediction.fitted_rows import FittedRows
from aicext.inference.prediction.new_rows import RowValues
from aicext.inference.prediction.quantity import Comparison, Quantity
from aicext.inference.prediction.questions import Effect, EffectKind, contrast_of
from aicext.inference.prediction.scale import CommonScale, GroupColumns, Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMNS = ["estimate", "se", "ci_lower", "ci_upper"]


class Contrasts(ABC):
    """Contrasts and effects, for whatever can estimate a `Quantity` over many models."""

    @property
    @abstractmethod
    def _group_columns(self) -> Sequence[GroupColumns]:
        """The groups of candidates that take part."""

    @abstractmethod
    def _estimate(self, quantity: Quantity, scale: Scale, alpha: float) -> pd.DataFrame:
        """Return the `COLUMNS` for each entry of a quantity, or for each entry and outcome."""

    def contrast(
        self,
        new: Any,
        reference: Any,
        kind: Comparison = "difference",
        *,
        scale: Scale = "response",
        alpha: float = 0.05,
        offset: RowValues = None,
        exposure: RowValues = None,
        exog_infl: RowValues = None,
    ) -> pd.DataFrame:
        """Compare the prediction of each new row with that of a reference row, within each model.

        Parameters
        ----------
        new : DataFrame or dict
        reference : DataFrame or dict
            One row, or one for each new row: paired by label if both have the same labels, and otherwise
            by position. A dict need only hold the columns that differ, as in ``{"dose": 0}``.
        kind : {"difference", "ratio", "odds_ratio"}
            Ratios are averaged, and their intervals made, on the log scale.
        scale : {"response", "original", "link"}
            What is compared, as for ``predict``.
        alpha : float
            The intervals have level 1 − `alpha`.
        offset, exposure, exog_infl : str, float or array_like, optional
            For the new and the reference rows alike. Needed unless the fit had them as column names.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``ci_lower`` and ``ci_upper`` for each new row, and for each label of a
            response that has labels. The ``se`` of a ratio is that of its log.
        """
        check_alpha(alpha)
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl}
        return self._estimate(contrast_of(self._group_columns, new, reference, kind, given), scale, alpha)

    def effects(
        self,
        column: str,
        values: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Any = None,
        kind: EffectKind | None = None,
        scale: Scale = "response",
        alpha: float = 0.05,
        offset: RowValues = None,
        exposure: RowValues = None,
    ) -> pd.DataFrame:
        """Return the mean prediction over the data's rows, with one column set to each of some values.

        Rows count by their frequency or sampling weights, and are taken as fixed in the standard errors.

        Parameters
        ----------
        column : str
            A column of the data. Every term that is made from it changes with it.
        values : list, optional
            By default its levels or distinct values; for over 25 numbers, 25 evenly spaced over their range.
        by : str or list of str, optional
            Take the mean within each group of rows that these columns make; at most 250.
        at : dict, optional
            Other columns to set, each to one value or in turn to each of a list.
        reference : optional
            Compare each mean with the one at this value of `column`.
        kind : {"difference", "ratio", "odds_ratio", "slope"}, optional
            How to compare: by default a difference, and without a `reference` against the first value.
            "slope" is the mean derivative by `column`, and without `values` is taken at each row's own
            value: the average marginal effect.
        scale, alpha
            As for `contrast`.
        offset, exposure : float or array_like, optional
            In place of the rows' own, as in ``exposure=1`` for a rate.

        Returns
        -------
        DataFrame
            The columns of `contrast`, on an index of the `by` groups, the `at` values and the `values`.
        """
        rows = FittedRows(self._group_columns, {"offset": offset, "exposure": exposure})
        return self._table(Effect.of(rows, column, values, by, at, reference, kind), scale, alpha)

    def _table(self, effect: Effect, scale: Scale, alpha: float) -> pd.DataFrame:
        check_alpha(alpha)
        table = self._estimate(effect.quantity, scale, alpha)
        return table.iloc[np.arange(len(table)).reshape(effect.order.size, -1)[effect.order].ravel()]

    def plot_effect(
        self,
        column: str,
        values: Any = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Any = None,
        kind: EffectKind | None = None,
        scale: Scale = "response",
        alpha: float = 0.05,
        offset: RowValues = None,
        exposure: RowValues = None,
        labels: Labels = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw `effects`: a curve with its band, or for a factor, points with their intervals.

        Each `by` group, `at` value and label of the response has its own. Ticks mark where the data lie.
        `labels` says what to show for the name of a column, the response's too.
        """
        rows = FittedRows(self._group_columns, {"offset": offset, "exposure": exposure})
        if values is None:
            rows.check_in_use(column)
            values = rows.typical_values(column, None if is_list_like(reference) else reference)
            if len(values) < rows.frame[column].nunique():
                # An even grid is too coarse where a skewed column has most of its values.
                values = np.union1d(values, rows.frame[column].quantile(np.linspace(0, 1, 21)))
        effect = Effect.of(rows, column, values, by, at, reference, kind)
        shown = checked(labels)
        table, observed = self._table(effect, scale, alpha), rows.frame[column]
        is_curve = rows.is_continuous(column) and observed.nunique() > 2
        name = self._name(effect, column, scale, shown)
        if isinstance(exposure, Real) and effect.quantity.kind == "difference":
            name += f"\nat an exposure of {exposure:,.12g}"
        return display.plot_effect(
            table,
            column,
            ax,
            label=f"{name} ({100 * (1 - alpha):g}% interval)",
            labels=shown,
            comparison=None if effect.kind is None else effect.quantity.kind,
            observed=observed.to_numpy(dtype=np.float64) if is_curve else None,
        )

    def _name(self, effect: Effect, column: str, scale: Scale, labels: Mapping[str, str]) -> str:
        """Say in a few words what an effect's numbers are."""
        regressors = self._group_columns[0][0]
        fits, common = regressors.candidates, CommonScale(self._group_columns, scale)
        response = fits.response_label if fits.left is None else fits.left.code
        if scale == "original" and fits.left is not None:
            response = fits.left.column or response
        response = relabelled(response, labels)
        # The mean of a beta model lies between 0 and 1 too, but is a share and no probability.
        is_risk = common.is_probability and fits.observations.measure == "mass"
        mean = f"{'probability of' if is_risk else 'mean'} {response}"
        mean = f"linear predictor of {response}" if scale == "link" else mean
        if effect.kind is None:
            return mean
        if effect.kind == "slope":
            return f"slope of {mean}"
        ratio = regressors.ratio_name if common.is_relative else f"ratio of {mean}"
        if is_risk:
            ratio = f"risk ratio of {response}"
        elif all(each.ratio_name == "rate ratio" for each, _ in self._group_columns):
            ratio = f"rate ratio of {response}"
        names = {
            "difference": f"difference in {mean}",
            "ratio": ratio,
            "odds_ratio": f"odds ratio of {response}",
        }
        reference = f"{effect.reference:g}" if isinstance(effect.reference, float) else effect.reference
        return f"{names[effect.kind]}\nagainst {labels.get(column, column)} = {reference}"
