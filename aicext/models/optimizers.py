"""``fit(method=...)``: statsmodels' optimisers, run where every parameter is of the same size.

No maximum depends on them. They serve programs that name a method, or that follow its path.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from aicext._utils.types import FloatArray
from aicext.errors import check_choice
from aicext.families.adapter.arguments import check_keywords
from aicext.mle.rowwise import RowFit
from aicext.models._compat import run_optimizer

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
_FIT_KEYWORDS = ("start_params", "method", "maxiter", "disp", "cov_type", "cov_kwds", "use_t")


def check_options(method: str | None, options: Iterable[str]) -> None:
    """Refuse an unknown optimiser, or a keyword that it would ignore."""
    if method is not None:
        check_choice("method", method, _OPTIONS)
    known = (*_OPTIONS.get(method or "", ()), *_FIT_KEYWORDS)
    check_keywords(f"fit(method={method!r})", options, known)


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

    def params_at(step: FloatArray) -> FloatArray:
        return start.params + units * step

    # A trial step may overflow, or land where the Hessian is singular; the model's own method takes over.
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        step, report, _ = run_optimizer(
            lambda step: -(model.loglikeobs(params_at(step)) @ model.freq) / nobs,
            lambda step: -(model.freq @ model.score_obs(params_at(step))) * units / nobs,
            np.zeros(units.size),
            (),
            dict(options),
            hessian=lambda step: -model.hessian(params_at(step)) * np.outer(units, units) / nobs,
            method=method,
            maxiter=maxiter,
            disp=disp,
            callback=lambda step, *_: visit(params_at(step)),
        )
        return params_at(step), {
            key: report[key] for key in ("fopt", "iterations", "fcalls") if key in report
        }
    return start.params, {"fopt": np.nan}
