"""A `Regression` whose every fit is the highest peak found, and not the nearest."""

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.families.heavy_tails.peaks import HeavyTailed, PeakSearch
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed


class HeavyTailedRegression(Regression):
    """The likelihood of a `HeavyTailed` density, with one scale or a fixed one."""

    density: HeavyTailed

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """As for any `Regression`, but `start` is one start among several.

        ``Status.PERFECT_FIT`` marks a likelihood that is highest as the scale collapses to 0.
        """
        size = self.size
        parts = [
            np.atleast_2d(self.freq if counts is None else counts),
            np.atleast_2d(self.endog if endog is None else endog),
            np.atleast_2d(np.ones(size, dtype=bool) if masks is None else masks),
            np.atleast_2d(np.full(size, np.nan) if start is None else start),
        ]
        (fits,) = np.broadcast_shapes(*((len(part),) for part in parts))
        if fits > 1 and masks is None and self._has_one_peak:
            # Any peak is then the highest, so only the fits that reach none need a closer look.
            maxima = super().maximize(start, counts=counts, endog=endog)
        else:
            unfitted = np.full(fits, Status.NO_MAXIMUM)
            maxima = Maxima(np.zeros((fits, size)), np.zeros(fits), np.zeros(fits, np.intp), unfitted)
        for i in np.flatnonzero(maxima.status):
            fit = self._maximize_one(*(part[i % len(part)] for part in parts))
            maxima.params[i], maxima.llf[i], maxima.k[i], maxima.status[i] = fit
        return maxima

    @property
    def _has_one_peak(self) -> bool:
        """Whether the case of `PeakSearch._only_peak` holds: a free scale, and one location for all rows."""
        exog, scale = self.exogs
        one_location = bool((exog == exog[:1]).all())
        return self.density.df >= 1 and self.weights is None and scale.shape[1] == 1 and one_location

    def _maximize_one(
        self, freq: FloatArray, endog: FloatArray, mask: BoolArray, start: FloatArray
    ) -> tuple[FloatArray, float, int, np.uint8]:
        """Return the parameters, llf, k and status of one fit."""
        width = self.exogs[0].shape[1]
        columns, free_scale = np.flatnonzero(mask[:width]), bool(mask[width:].any())
        exog, log_jacobian = self.exogs[0][:, columns], 0.0
        endog = endog if self.offset is None else endog - self.offset
        if self.weights is not None:
            # As in weighted least squares, rows times the root of their weights have one scale.
            root = np.sqrt(self.weights)
            exog, endog, log_jacobian = exog * root[:, None], endog * root, float(freq @ np.log(root))
        if not freq.all():
            exog, endog, freq = exog[freq > 0], endog[freq > 0], freq[freq > 0]
        basis = QRFactor.of(exog, freq).basis
        search = PeakSearch(
            self.density, endog, basis.apply(exog), freq, free_scale, basis.constant is not None
        )
        peak = search.highest(exog @ start[columns] if np.isfinite(start).all() else None)
        params = np.zeros(mask.size)
        params[columns] = basis.to_original @ peak.coefficients
        if free_scale:
            params[-1] = np.log(peak.scale)
        status = peak.status | (Status.ALIASED if basis.kept.size < columns.size else Status.OK)
        llf = np.nan if failed(np.asarray(status)) else peak.llf + log_jacobian
        return params, llf, basis.kept.size + free_scale, status
