"""Any SciPy family, with any parameters fixed, known only through SciPy's own functions.

A first fit, from several starts, finds the peak and its curvature. The predictors are then rotated and scaled
so that the peak is at 0 and each value has an information of 1 on each. One step then suits all finite
differences, however correlated the parameters are, and resamples can be fitted side by side.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import special, stats

from aicext._utils.types import FloatArray
from aicext.errors import quiet
from aicext.families.distributions._compat import shape_ranges
from aicext.families.distributions.family import DistributionFamily
from aicext.families.distributions.likelihood import SampleRegression
from aicext.families.distributions.sample import Sample
from aicext.families.distributions.support import is_count_family, parameter_names, within_range
from aicext.mle.density import Predictors
from aicext.mle.numerical import Optimum
from aicext.mle.status import Status

_TRIAL_SHAPES = (0.1, 1.2, -1.0, 3.0, -0.3, 6.0, -4.0)
_MOST_TRIALS = 64
_STARTS = 2


@dataclass(frozen=True, eq=False)
class NumericalFamily(DistributionFamily):
    """``origin + basis @ predictors`` are the free parameters, each mapped onto the whole line.

    The location is measured from `centre`, and it and the scale are in units of `spread`.
    """

    distribution: Any
    fixed: Mapping[str, float]
    names: tuple[str, ...]
    centre: float
    spread: float
    origin: FloatArray
    basis: FloatArray
    regular: bool = False

    @classmethod
    def centred_on_peak(
        cls, distribution: Any, fixed: Mapping[str, float], sample: Sample
    ) -> NumericalFamily:
        """Return the family with its highest peak for this sample at the origin."""
        names = tuple(name for name in parameter_names(distribution) if name not in fixed)
        centre, size = fixed.get("loc", sample.quartiles[1]), len(names)
        family = cls(distribution, fixed, names, centre, sample.spread, np.zeros(size), np.eye(size))
        if not names:
            return family
        with quiet(), np.errstate(all="ignore"):
            if (thinned := sample.thinned()) and (found := family._at_peak(thinned)).regular:
                return found
            return family._at_peak(sample)

    @cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        shapes = {name: (low, high) for name, (low, high, _) in shape_ranges(self.distribution).items()}
        return shapes | {"loc": (-np.inf, np.inf), "scale": (0.0, np.inf)}

    @property
    def unitless(self) -> bool:
        return True

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        keywords: dict[str, Any] = dict(self.fixed)
        for name, origin, row in zip(self.names, self.origin, self.basis, strict=True):
            mapped = origin + sum(weight * each for weight, each in zip(row, eta, strict=True))
            value = within_range(mapped, *self._ranges[name])
            if name in ("loc", "scale"):
                value = self.spread * value + (self.centre if name == "loc" else 0.0)
            keywords[name] = value
        return keywords

    def units(self, eta: Predictors) -> list[Any]:
        return [1.0] * len(eta)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [np.zeros(endog.shape)] * max(len(self.names), 1)

    def _at_peak(self, sample: Sample) -> NumericalFamily:
        model = SampleRegression.of(self, sample).distinct
        starts = sorted(self._matching_quartiles(sample), key=model.loglike, reverse=True)[:_STARTS]
        found: list[tuple[Optimum, np.uint8]] = []
        for start in sorted([*starts, *self._from_scipy(sample)], key=model.loglike, reverse=True):
            if not any(optimum.is_reached_from(model.loglike, start) for optimum, _ in found):
                found.append(model.maximize_from(start))
        # A higher point wins even if its fit failed, since it proves that a lower one is not the maximum.
        optimum, status = max(found, key=lambda each: each[0].llf + 1e-4 * (each[1] == Status.OK))
        family = replace(self, origin=optimum.params)
        if status != Status.OK:
            return family
        rotated = replace(family, basis=optimum.basis * np.sqrt(sample.freq.sum()), regular=True)
        curvature = (
            -SampleRegression.of(rotated, sample).hessian(np.zeros(len(self.names))) / sample.freq.sum()
        )
        return rotated if np.abs(curvature - np.eye(len(self.names))).max() < 0.1 else family

    def _matching_quartiles(self, sample: Sample) -> list[FloatArray]:
        """Return starts on a grid of shapes, each with the location and scale that suit its quartiles."""
        shapes = [name for name in self.names if name not in ("loc", "scale")]
        per_shape = max(int(_MOST_TRIALS ** (1 / max(len(shapes), 1)) + 1e-9), 2)
        starts = []
        for trial in product(_TRIAL_SHAPES[:per_shape], repeat=len(shapes)):
            values = {
                name: within_range(np.array(value), *self._ranges[name])
                for name, value in zip(shapes, trial, strict=True)
            }
            if is_count_family(self.distribution):
                starts.append(self._mapped(values))
                continue
            standard = self.distribution(**{**self.fixed, **values, "loc": 0, "scale": 1})
            low, median, high = standard.ppf([0.25, 0.5, 0.75])
            scale = self.fixed.get("scale", sample.spread / (high - low))
            if "loc" in self.fixed and "scale" not in self.fixed and median:
                scale = abs((sample.quartiles[1] - self.centre) / median) or scale
            # Other scales serve where the support would otherwise miss the extreme values.
            reach = np.array([sample.values.min(), sample.values.max()]) - self.centre
            needed = reach / (np.array(standard.support()) - median * ("loc" not in self.fixed))
            others = np.outer(needed[np.isfinite(needed) & (needed > 0)], [0.9, 1.1]).ravel()
            for each in (scale, *others) if "scale" in self.names else (scale,):
                starts.append(
                    self._mapped(values | {"loc": sample.quartiles[1] - each * median, "scale": each})
                )
        return starts

    def _from_scipy(self, sample: Sample) -> list[FloatArray]:
        """Return SciPy's own fit as a start, since it knows good guesses for many families."""
        if is_count_family(self.distribution):
            return []
        # Its guesses suit values of about 1.
        fixed = {f"f{name}": value for name, value in self._standardised(self.fixed).items()}
        values = (sample.values - self.centre) / self.spread
        with suppress(stats.FitError, ArithmeticError, ValueError, RuntimeError):
            fit = dict(
                zip(parameter_names(self.distribution), self.distribution.fit(values, **fixed), strict=True)
            )
            in_units = {"loc": self.centre + self.spread * fit["loc"], "scale": self.spread * fit["scale"]}
            return [self._mapped(fit | in_units)]
        return []

    def _standardised(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        shifts = {"loc": self.centre, "scale": 0.0}
        return {
            name: (value - shifts[name]) / self.spread if name in shifts else value
            for name, value in keywords.items()
        }

    def _mapped(self, keywords: Mapping[str, Any]) -> FloatArray:
        """Return the inverse of `keywords`, before any rotation."""
        values, mapped = self._standardised(keywords), []
        for name in self.names:
            value, (low, high) = values[name], self._ranges[name]
            if np.isfinite(low) and np.isfinite(high):
                value = special.logit((value - low) / (high - low))
            elif np.isfinite(low) or np.isfinite(high):
                value = np.log(value - low if np.isfinite(low) else high - value)
            mapped.append(value)
        return np.array(mapped, dtype=np.float64)
