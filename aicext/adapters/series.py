"""Autoregressions and ARIMA models."""

import copy

import numpy as np

from aicext._linalg import Factor
from aicext._status import Status
from aicext._types import BoolArray, FloatArray, Model, Result
from aicext.adapters import checks
from aicext.adapters.numerical import climb
from aicext.adapters.protocol import FittedOnlyAdapter, Likelihood, Observations
from aicext.errors import AicextError, quiet
from aicext.families.gaussian import Gaussian, profile_llf
from aicext.families.regression import Regression


class AutoRegAdapter(FittedOnlyAdapter):
    """Least squares, given the rows that are held back."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        used = np.arange(len(model.endog)) >= model.hold_back
        return checks.observed(
            model, model.endog, "density", used=used, conditioning=_burn_in(model.hold_back)
        )

    def likelihood(self, result: Result) -> Likelihood:
        model = result.model
        checks.check_data(model)
        endog, exog = model._y.ravel(), model._x
        checks.check_finite(model, response=endog, design=exog)
        found = Regression(Gaussian(), endog, (exog, np.ones((endog.size, 1)))).fit()[1]
        checks.check_status(model, found.status[0])
        reached = profile_llf(np.sum((endog - exog @ np.asarray(result.params)) ** 2), endog.size)
        short = checks.check_reached(model, float(reached), found.llf[0], "Fit it again to these data.")
        return Likelihood(
            float(found.llf[0]), int(found.k[0]), float(endog.size), checks.notes_of(found.status[0]) + short
        )

    def coefficients(self, result: Result) -> BoolArray:
        return np.ones(np.size(result.params), dtype=bool)


class ArimaAdapter(FittedOnlyAdapter):
    """ARIMA and SARIMAX. The maximum is the peak that the user's fit is on: there may be others."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        if model.state_regression:
            raise AicextError(
                "A SARIMAX with mle_regression=False integrates its coefficients out, as REML does, so it "
                "cannot be compared. Fit it with mle_regression=True."
            )
        differences = [f"{model.k_diff} ordinary"] if model.k_diff else []
        if model.k_seasonal_diff:
            differences.append(f"{model.k_seasonal_diff} seasonal (period {model.seasonal_periods})")
        parts = [
            f"differencing ({', '.join(differences)})" if differences else "",
            _burn_in(model.loglikelihood_burn),
        ]
        skipped = model.loglikelihood_burn
        if model.use_exact_diffuse and (
            diffuse := model.k_states - model.enforce_stationarity * model._k_order
        ):
            parts.append(f"{diffuse} exactly diffuse states")
            skipped = max(skipped, diffuse)
        endog = model.endog[:, 0]
        used = (np.arange(endog.size) >= skipped) & ~np.isnan(endog)
        return checks.observed(
            model, endog, "density", used=used, conditioning=" with ".join(filter(None, parts))
        )

    def likelihood(self, result: Result) -> Likelihood:
        nobs = len(self.observations(result.model).response)
        model, given = _private_copy(result.model), checks.params_of(result)
        free = ~np.isin(model.param_names, result.fixed_params)

        def constrained(unconstrained: FloatArray) -> FloatArray:
            return np.where(free, model.transform_params(unconstrained), given)

        with quiet():
            checks.check_unchanged(model, result.llf, model.loglike(given, includes_fixed=True), slack=1e-3)
            _widen_prior(model)
            reached = float(model.loglike(given, includes_fixed=True))
            summit = climb(
                lambda params: model.loglike(constrained(params), includes_fixed=True),
                model.untransform_params(given),
                np.eye(free.size)[:, free],
            )
        start = ", ".join(f"{value:.6g}" for value in constrained(summit.params)[free])
        way_out = f"Fit it again with start_params=[{start}]."
        if abs(reached - result.llf) > checks.LLF_TOLERANCE:
            way_out = "statsmodels' initial state does not suit this series' scale: fit it in units near 1."
        short = checks.check_reached(model, reached, summit.llf, way_out)
        checks.check_status(model, Status.OK if summit.reached else Status.NO_MAXIMUM)
        aliased = 0 if model.exog is None else int((~Factor.of(model.exog).independent()).sum())
        k = int(free.sum()) + int(model.concentrate_scale) - aliased
        return Likelihood(
            summit.llf, k, float(nobs), checks.notes_of(Status.ALIASED if aliased else Status.OK) + short
        )

    def coefficients(self, result: Result) -> BoolArray:
        names = result.model.param_names
        return np.array([name != "sigma2" and not name.startswith("var.") for name in names], dtype=bool)


def _private_copy(model: Model) -> Model:
    """Return a state space model to evaluate, since that changes it."""
    model = copy.deepcopy(model)
    # Once copied or unpickled, the compiled filter no longer sees new parameters. This has it rebuilt.
    model.ssm._representations, model.ssm._statespaces = {}, {}
    return model


def _widen_prior(model: Model) -> None:
    """Make the unknown initial states diffuse on the series' own scale, where statsmodels fixes 1e6."""
    blocks = model.ssm.initialization.blocks.values() or [model.ssm.initialization]
    kinds = {block.initialization_type for block in blocks}
    if "approximate_diffuse" in kinds and "known" not in kinds and not model.concentrate_scale:
        values = model.endog[~np.isnan(model.endog)]
        # Wider would lose digits; narrower would pull the first states towards 0.
        model.initialize_default(1e5 * np.abs(values).max() * np.abs(np.diff(values)).mean())


def _burn_in(rows: int) -> str:
    return f"a burn-in or hold_back of {rows} rows" if rows else ""
