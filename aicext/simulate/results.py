"""The table of a simulation: the blocks of samples are joined into means, with their Monte Carlo errors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext import display
from aicext._utils.types import BoolArray, FloatArray
from aicext.criteria import Penalised
from aicext.display.likelihood import plot_bias_by_size
from aicext.display.report import Report
from aicext.errors import AicextError
from aicext.search.scoring import criterion_margin
from aicext.simulate import tails
from aicext.simulate.measure import BlockMeasures
from aicext.simulate.tails import Tail

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from statsmodels.iolib.summary import Summary

LEAST_SAMPLES = 20
_LEFT_OUT = "an empty category or level, separation, or no maximum"
_IMPOSSIBLE = "the expected log likelihood is minus infinity: fits give no probability to data that can occur"
_TOO_FEW = "the expected log likelihood is minus infinity: a scale is estimated from at most k + 1 rows"


@dataclass(frozen=True, eq=False, repr=False)
class MellSimulation:
    """What `simulate_mell` found. All log likelihoods are totals over the rows of one sample.

    Attributes
    ----------
    table : DataFrame
        One row per candidate, in the order given. With several sample sizes, one for each size and
        candidate, and a column ``nobs``.

        - ``model``, ``k``: the label, and the number of estimated parameters.
        - ``llf``: the mean of the maximised log likelihood.
        - ``mell``: the mean log likelihood of a new sample at those estimates. It is −inf where the
          expectation is infinite, and NaN where the draws cannot tell.
        - ``bias``, ``bias_se``: ``llf − mell``, and its Monte Carlo error.
        - ``overfit``, ``shortfall``: how far ``llf`` lies above, and ``mell`` below, the expected log
          likelihood of the best-fitting true parameters. They sum to ``bias``, and each tends to k/2 if
          the model is right.
        - ``selected``: the share of samples in which the criterion chose the candidate.
        - ``notes``
    draws : DataFrame
        One row for each candidate and sample: ``model``, ``nobs``, ``replicate``, and that sample's ``llf``,
        ``overfit`` and ``shortfall``. If the model is right, twice either of the last two tends to χ² with k
        degrees of freedom. They are NaN where ``mell`` is not finite. Their means differ from the table's by
        Monte Carlo error, which the table reduces by control variates.
    truth, criterion : str
    reps : int
    nobs : int, or tuple of int for several sizes
    left_out : float, or tuple of float for several sizes
        The share of samples on which some candidate had no finite estimate of every parameter, as with
        an empty category. The whole table is conditional on the other samples.
    """

    table: pd.DataFrame
    truth: str
    criterion: str
    nobs: int | tuple[int, ...]
    reps: int
    left_out: float | tuple[float, ...]
    draws: pd.DataFrame

    @classmethod
    def of_sizes(cls, parts: Sequence[MellSimulation]) -> MellSimulation:
        """Join simulations that differ in their sample size alone."""
        table = pd.concat([part.table.assign(nobs=part.nobs) for part in parts], ignore_index=True)
        return replace(
            parts[0],
            table=table[["model", "nobs", *parts[0].table.columns[1:]]],
            nobs=tuple(np.hstack([part.nobs for part in parts]).tolist()),
            left_out=tuple(np.hstack([part.left_out for part in parts]).tolist()),
            draws=pd.concat([part.draws for part in parts], ignore_index=True),
        )

    def summary(self) -> Summary:
        """Return the table and its notes, with ``as_text``, ``as_html`` and ``as_latex``."""
        table = self.table
        shown, sizes = table.filter(["model", "nobs", "k"]).astype(str), np.ravel(self.nobs)
        digits = {"llf": 2, "mell": 2, "bias": 3, "bias_se": 3, "overfit": 2, "shortfall": 2, "selected": 3}
        for name, places in digits.items():
            shown[name] = ["" if np.isnan(value) else f"{value:z.{places}f}" for value in table[name]]
        facts = {
            "Truth": self.truth,
            "Samples": f"{self.reps:,} of {'; '.join(f'{size:,}' for size in sizes)} rows",
            "Selected by": self.criterion,
        }
        names = table["model"] + (" at n = " + shown["nobs"] if "nobs" in table else "")
        notes = [f"{name}: {note}." for name, note in zip(names, table["notes"], strict=True) if note]
        for size, share in zip(sizes, np.ravel(self.left_out), strict=True):
            samples = f"samples of {size:,} rows" if sizes.size > 1 else "samples"
            if share:
                notes.append(f"{share:.1%} of the {samples} were left out for all candidates: {_LEFT_OUT}.")
        notes.append(
            "bias = llf - mell = overfit + shortfall. AIC takes it to be k, and each half to be k/2."
        )
        return Report(
            "Mean expected log likelihood, by simulation", facts, shown, notes, ["model"], frame=table
        )

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw llf, which rises with k, and MELL, which turns down; for several sizes, the bias against n."""
        if np.size(self.nobs) > 1:
            return plot_bias_by_size(self.table, ax)
        return display.plot_mell(self.table, ax)

    def __repr__(self) -> str:
        return str(self.summary().as_text())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


def tabulate(
    labels: Sequence[str], candidates: Sequence[Sequence[BlockMeasures]], criterion: Penalised, nobs: int
) -> tuple[pd.DataFrame, float, pd.DataFrame]:
    """Return the table, the share of samples left out, and the draws, from each candidate's blocks."""
    k = np.array([max(block.k for block in blocks) for blocks in candidates])
    # A block with a lower k lacks a level in every one of its samples.
    llf = np.array(
        [
            np.concatenate([block.llf if block.k == most else block.llf * np.nan for block in blocks])
            for blocks, most in zip(candidates, k, strict=True)
        ]
    )
    kept = np.isfinite(llf).all(axis=0)
    if kept.sum() < LEAST_SAMPLES:
        worst = labels[int(np.isnan(llf).sum(axis=1).argmax())]
        raise AicextError(
            f"Only {kept.sum()} of {kept.size:,} samples give every candidate finite estimates. The others "
            f"have {_LEFT_OUT}, most often for {worst!r}. Raise nobs or reps, or simplify that candidate."
        )
    rows = [_row(blocks, own, kept) for blocks, own in zip(candidates, llf, strict=True)]
    table = pd.DataFrame(rows, columns=["llf", "mell", "bias", "bias_se", "overfit", "shortfall", "notes"])
    table.insert(0, "model", labels)
    table.insert(1, "k", k)
    table.insert(8, "selected", _selected(criterion, llf[:, kept], _joined(candidates[0], "nobs")[kept], k))
    draws = pd.DataFrame(
        {
            "model": np.repeat(np.array(labels, dtype=object), kept.sum()),
            "nobs": nobs,
            "replicate": np.tile(np.flatnonzero(kept), len(labels)),
            "llf": llf[:, kept].ravel(),
        }
    )
    for name in ("overfit", "shortfall"):
        values = np.array([_joined(blocks, name)[kept] for blocks in candidates])
        draws[name] = np.where(np.isfinite(table[["mell"]]), values, np.nan).ravel()
    return table, float(1 - kept.mean()), draws


def _joined(blocks: Sequence[BlockMeasures], name: str) -> FloatArray:
    return np.concatenate([getattr(block, name) for block in blocks])


def _selected(criterion: Penalised, llf: FloatArray, nobs: FloatArray, k: FloatArray) -> FloatArray:
    """Return each candidate's share of wins over the columns of `llf`. Ties go to the lower k."""

    def apply(llf: FloatArray) -> FloatArray:
        values = np.empty(llf.shape)
        for size in np.unique(nobs):
            values[:, nobs == size] = criterion(llf[:, nobs == size], size, k[:, None])
        return values

    values, order = apply(llf), np.argsort(k, kind="stable")
    margin = criterion_margin(apply, llf, values)[order]
    values = np.where(np.isfinite(values), values, np.inf)[order]
    least = values.min(axis=0)
    winners = order[(values <= least + margin).argmax(axis=0)][np.isfinite(least)]
    return np.bincount(winners, minlength=k.size) / nobs.size


def _row(blocks: Sequence[BlockMeasures], llf: FloatArray, kept: BoolArray) -> tuple[float | str, ...]:
    """Return one candidate's llf, mell, bias, bias_se, overfit, shortfall and note."""
    optimism, controls = _joined(blocks, "optimism"), _joined(blocks, "controls")
    infinite = (llf[kept].mean(), -np.inf, np.inf, np.nan, np.nan, np.nan)
    if any(block.infinite for block in blocks):
        return *infinite, Tail.INFINITE.value
    if all(block.too_few for block in blocks):
        return *infinite, _TOO_FEW
    if not np.isfinite(optimism[kept]).all():
        return *infinite, _IMPOSSIBLE
    bias, effects = _conditional_mean(optimism, kept, controls)
    # A fit that was left out may have had an infinite influence.
    effects += np.nan_to_num(_joined(blocks, "influence"), posinf=0, neginf=0) / kept.mean()
    excesses = _joined(blocks, "excesses")
    tail = tails.judge(excesses, kept.size) if excesses.size else Tail.LIGHT
    if tail is Tail.INFINITE:
        return *infinite, tail.value
    if tail is Tail.UNDECIDED:
        return infinite[0], *[np.nan] * 5, tail.value
    shortfalls = _joined(blocks, "shortfall")
    if tails.judge(tails.largest(shortfalls[kept]), int(kept.sum())) is not Tail.LIGHT:
        tail = Tail.HEAVY
    shortfall, _ = _conditional_mean(shortfalls, kept, controls)
    mell = _joined(blocks, "best_expected")[kept].mean() - shortfall
    se = effects.std(ddof=1) / np.sqrt(effects.size)
    return mell + bias, mell, bias, se, bias - shortfall, shortfall, tail.value


def _conditional_mean(values: FloatArray, kept: BoolArray, controls: FloatArray) -> tuple[float, FloatArray]:
    """Return the mean over the kept samples, less what the controls explain, and each sample's effect on it.

    The controls have mean zero over all samples, not over those kept. Each half of the samples takes
    the controls' coefficients from the other, so that estimating them adds no bias.
    """
    mean = values[kept].mean()
    effects = np.where(kept, values - mean, 0.0) / kept.mean()
    centred = controls - controls.mean(axis=0)
    coefficients = [np.linalg.lstsq(centred[half::2], effects[half::2])[0] for half in (1, 0)]
    for half, own in enumerate(coefficients):
        effects[half::2] -= controls[half::2] @ own
    return float(mean + effects.mean()), effects
