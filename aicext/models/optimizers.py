"""statsmodels' optimisers, run in coordinates in which every parameter is of the same size."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from statsmodels.base.optimizer import Optimizer

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, check_choice, suggestion
from aicext.mle.rowwise import RowFit

# Bounds and constraints are left out: they would apply to the wrong coordinates, and change k.
_OPTIONS = {
    "newton": ("tol", "ridge_factor"),
    "nm": ("xtol", "ftol", "maxfun"),
    "bfgs": ("gtol", "norm", "epsilon"),
    "lbfgs": ("m", "pgtol", "factr", "maxfun"),
    "powell": ("xtol", "ftol", "maxfun"),
    "cg": ("gtol", "norm", "epsilon"),
    "ncg": ("avextol", "epsilon"),
    "basinhopping": ("niter", "niter_success", "T", "stepsize", "interval", "minimizer", "seed"),
    "minimize": ("min_method", "gtol", "ftol", "xtol"),
}


def check_options(method: str | None, options: Mapping[str, object]) -> None:
    """Refuse an unknown optimiser, or a keyword that it would ignore."""
    if method is not None:
        check_choice("method", method, _OPTIONS)
    allowed = () if method is None else _OPTIONS[method]
    for keyword in options:
        if keyword not in allowed:
            known = (*allowed, "start_params", "method", "maxiter", "disp", "cov_type", "cov_kwds", "use_t")
            raise AicextError(
                f"fit() has no keyword {keyword!r} with method={method!r}.{suggestion(keyword, known)}"
            )


def optimize(
    start: RowFit,
    units: FloatArray,
    method: str,
    options: Mapping[str, Any],
    *,
    maxiter: int,
    disp: bool,
    visit: Callable[[FloatArray], None],
) -> tuple[FloatArray, dict[str, Any]]:
    """Return where an optimiser stops, and its report. `visit` is called with each point on the way."""
    model, nobs = start.model, start.model.freq.sum()

    def place(step: FloatArray) -> FloatArray:
        return start.params + units * step

    # A trial step may overflow, or land where the Hessian is singular; the model's own method takes over.
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        step, report, _ = Optimizer()._fit(
            lambda step: -(model.loglikeobs(place(step)) @ model.freq) / nobs,
            lambda step: -(model.freq @ model.score_obs(place(step))) * units / nobs,
            np.zeros(units.size),
            (),
            dict(options),
            hessian=lambda step: -model.hessian(place(step)) * np.outer(units, units) / nobs,
            method=method,
            maxiter=maxiter,
            disp=disp,
            callback=lambda step, *_: visit(place(step)),
        )
        return place(step), {key: report[key] for key in ("fopt", "iterations", "fcalls") if key in report}
    return start.params, {"fopt": np.nan}
