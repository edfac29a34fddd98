"""Reproduce the simulated figures of the manual.

    python benchmarks/simulations.py [STUDY ...]

runs the named studies, or all of them. Each is seeded, and takes at most about two minutes.
A figure in parentheses is the Monte Carlo error of the one before it.
"""

import argparse
import inspect
import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import signal, stats
from statsmodels.genmod import families

import aicext

SIZES = (25, 100, 400)


def mean_of(values, digits=2):
    """Format the mean of the finite values, with its error."""
    values = np.asarray(values, dtype=float)
    values = values[np.isfinite(values)]
    return with_error(values.mean(), stats.sem(values), digits)


def with_error(value, error, digits=2):
    return f"{value:.{digits}f} ({error:.{digits}f})"


def true_bias():
    """The true bias of llf, which AIC takes to be k, and its two halves."""
    regressors = pd.DataFrame(np.random.default_rng(0).normal(size=(25, 4)), columns=["y", "a", "b", "c"])
    regression = smf.ols("y ~ a + b + c", regressors).fit()
    cases = {
        "Gaussian model, normal data": ("y ~ 1", stats.norm(), aicext.GaussianModel),
        "Gaussian model, Laplace data": ("y ~ 1", stats.laplace(), aicext.GaussianModel),
        "Cauchy model, Cauchy data": ("y ~ 1", stats.cauchy(), aicext.CauchyModel),
        "Gaussian model, Cauchy data": ("y ~ 1", stats.cauchy(), aicext.GaussianModel),
        "4 equally likely labels": ("y ~ 1", stats.randint(0, 4), aicext.CategoricalModel),
        "3 fixed regressors": ("y ~ a + b + c", regression, aicext.LinearRegressionModel),
    }
    exact = {"Gaussian model, normal data", "3 fixed regressors"}
    rows = {}
    for name, (formula, truth, model) in cases.items():
        for nobs in SIZES:
            simulation = aicext.simulate_mell(formula, truth, nobs=nobs, model=model, reps=20_000, rng=nobs)
            found = simulation.table.iloc[0]
            rows[name, nobs] = {
                "k": found.k,
                "bias": with_error(found.bias, found.bias_se, 3) if np.isfinite(found.bias) else "infinite",
                "exact": f"{nobs * found.k / (nobs - found.k - 1):.3f}" if name in exact else "",
                "overfit": f"{found.overfit:.2f}" if np.isfinite(found.bias) else "",
                "shortfall": f"{found.shortfall:.2f}" if np.isfinite(found.bias) else "",
                "left out": f"{simulation.left_out:.1%}",
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["case", "n"])


def estimators():
    """The mean of each estimate of the bias, for a Gaussian model of Laplace data (k = 2)."""
    rng, columns = np.random.default_rng(0), {}
    for nobs, samples in zip(SIZES, (6000, 3000, 1500), strict=True):
        truth = aicext.simulate_mell("y ~ 1", stats.laplace(), nobs=nobs, reps=20_000, rng=nobs).table.iloc[0]
        fits = [aicext.GaussianModel(rng.laplace(size=nobs)).fit() for _ in range(samples)]
        found = {
            method: [aicext.bias(fit, method, reps=200, rng=rng).estimate for fit in fits]
            for method in ("tic", "eic", "loo")
        }
        columns[f"n={nobs}"] = {
            "true bias": with_error(truth.bias, truth.bias_se),
            **{method: mean_of(values) for method, values in found.items()},
            "eic gave no estimate": f"{np.isnan(found['eic']).mean():.1%}",
            "samples": samples,
        }
    return pd.DataFrame(columns)


def regression_sample(rng, nobs, coefficients, correlation=0.0):
    """Standard normal regressors x0, x1, ... with one correlation between all pairs, and errors of sd 1."""
    own, common = rng.normal(size=(nobs, len(coefficients))), rng.normal(size=(nobs, 1))
    exog = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common
    frame = pd.DataFrame(exog).add_prefix("x")
    return frame.assign(y=exog @ coefficients + rng.normal(size=nobs))


class Winner:
    """The model that AIC picks among all subsets."""

    def __init__(self, data):
        self.selection = aicext.all_subsets("y ~ .", data)
        held = np.append(True, self.selection.terms.iloc[0])
        exog, endog = self.arrays(data)
        self.params = np.zeros(held.size)
        self.params[held] = np.linalg.lstsq(exog[:, held], endog)[0]
        self.variance, self.k = np.mean((endog - exog @ self.params) ** 2), held.sum() + 1

    @staticmethod
    def arrays(data):
        values = data.to_numpy()
        return np.column_stack([np.ones(len(data)), values[:, :-1]]), values[:, -1]

    def terms(self, data):
        exog, endog = self.arrays(data)
        return stats.norm.logpdf(endog, exog @ self.params, np.sqrt(self.variance))

    def optimism(self, data, coefficients):
        """llf less its expectation on new rows. The same for the true model has mean 0, and is taken off."""
        exog, endog = self.arrays(data)
        truth = np.append(0, coefficients)
        squared_error = 1 + np.sum((self.params - truth) ** 2)
        return len(data) / 2 * (squared_error / self.variance - 2 + np.mean((endog - exog @ truth) ** 2))

    def plain_bootstrap(self, data, rng, reps):
        """The usual estimate: each resample's winner on the resample, against the same on the data."""
        values, own = [], self.terms(data)
        for rows in rng.integers(len(data), size=(reps, len(data))):
            extra = np.bincount(rows, minlength=len(data)) - 1
            values.append(extra @ (Winner(data.iloc[rows]).terms(data) - own))
        return np.mean(values), stats.sem(values)


def search_bias():
    """The bias of AIC's winner among all subsets of 10 regressors, n=200, and two estimates of it.

    Effects are in standard errors. "sd" is the spread of an estimate between data sets, and "rmse" its
    distance from the true bias, both without the Monte Carlo error of its few replicates.
    """
    nobs, rng, columns = 200, np.random.default_rng(0), {}
    effects = {"noise": [0] * 10, "all 1.5": [1.5] * 10, "8,8,2,2,1,1,0...": [8, 8, 2, 2, 1, 1, 0, 0, 0, 0]}
    for name, sizes in effects.items():
        coefficients = np.array(sizes) / np.sqrt(nobs)
        optimisms, ks, estimates = [], [], {"Selection.bootstrap": [], "plain bootstrap": []}
        for sample in range(3000 if name == "noise" else 1500):
            data = regression_sample(rng, nobs, coefficients)
            winner = Winner(data)
            optimisms.append(winner.optimism(data, coefficients))
            ks.append(winner.k)
            if sample < 60:
                repeated = winner.selection.bootstrap(40, rng=rng)
                estimates["Selection.bootstrap"].append((repeated.bias, repeated.bias_se))
            if sample < 40:
                estimates["plain bootstrap"].append(winner.plain_bootstrap(data, rng, 40))
        column = {"mean k": mean_of(ks), "true bias": mean_of(optimisms)}
        for method, found in estimates.items():
            values, errors = np.array([each for each in found if np.isfinite(each[0])]).T
            variance = max(values.var(ddof=1) - np.mean(errors**2), 0)
            column[method] = mean_of(values)
            rmse = np.sqrt(variance + (values.mean() - np.mean(optimisms)) ** 2)
            column[f"  sd, rmse of {method}"] = f"{np.sqrt(variance):.1f}, {rmse:.1f}"
        columns[name] = column
    return pd.DataFrame(columns)


def coverage():
    """How often 95% intervals hold the true coefficient, and their mean width in standard errors.

    AIC among all subsets of 6 regressors with correlation 0.3, n=100. Two effects are strong (6 standard
    errors), two weak (1.5) and two zero. A term that the best model lacks has the interval [0, 0].
    """
    nobs, correlation, rng = 100, 0.3, np.random.default_rng(0)
    kinds = np.repeat(["strong", "weak", "zero"], 2)
    error = np.sqrt(np.linalg.inv((1 - correlation) * np.eye(6) + correlation)[0, 0] / nobs)
    coefficients = np.repeat([6, 1.5, 0], 2) * error
    names = [f"x{place}" for place in range(6)]
    intervals = {"best model alone": [], "full average": [], "bootstrap": []}
    for sample in range(1000):
        selection = aicext.all_subsets("y ~ .", regression_sample(rng, nobs, coefficients, correlation))
        intervals["best model alone"].append(selection.best.conf_int().reindex(names, fill_value=0))
        intervals["full average"].append(selection.average().conf_int().loc[names])
        if sample < 250:
            intervals["bootstrap"].append(selection.bootstrap(200, bias=False, rng=rng).conf_int().loc[names])
    rows = {}
    for method, found in intervals.items():
        low, high = np.array(found).transpose(2, 0, 1)
        covered, width = (low <= coefficients) & (coefficients <= high), (high - low) / error
        rows[method] = {
            **{f"{kind} %": mean_of(100 * covered[:, kinds == kind].mean(axis=1), 1) for kind in kinds},
            **{f"{kind} width": f"{width[:, kinds == kind].mean():.1f}" for kind in kinds},
            "samples": len(found),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def effects():
    """How often 95% intervals hold the true risk difference between x = 2 and x = 0, over the data's rows.

    Logistic data, n=300. AIC chooses among all subsets of x, its square and a confounder z. The square's
    coefficient is 0, -0.15 (a weak bend) or -0.45 (a strong one).
    """
    nobs, rng, rows = 300, np.random.default_rng(0), {}
    for name, bend in {"straight": 0.0, "weak bend": -0.15, "strong bend": -0.45}.items():
        covered = {"best model alone": [], "full average": [], "bootstrap": []}
        for sample in range(300):
            z = rng.normal(size=nobs)
            x = 0.5 * z + np.sqrt(0.75) * rng.normal(size=nobs)
            risk, high, low = (stats.logistic.cdf(0.6 * at + bend * at**2 + 0.4 * z) for at in (x, 2, 0))
            data = {"x": x, "z": z, "y": (rng.random(nobs) < risk) * 1}
            selection = aicext.all_subsets("y ~ x + I(x**2) + z", data, family=families.Binomial())
            intervals = [selection.average().effects("x", 2, reference=0).iloc[0]]
            # A best model without x has the interval [0, 0].
            best = selection.subset(delta=0)
            has_x = "x" in best.table["model"][0]
            alone = best.average().effects("x", 2, reference=0).iloc[0] if has_x else 0 * intervals[0]
            if sample < 40:
                repeated = selection.bootstrap(200, bias=False, rng=rng)
                intervals.append(repeated.effects("x", 2, reference=0).iloc[0])
            for found, interval in zip(covered.values(), [alone, *intervals], strict=False):
                found.append(interval.ci_lower <= np.mean(high - low) <= interval.ci_upper)
        rows[name] = {method: mean_of(100 * np.array(found), 1) for method, found in covered.items()}
    return pd.DataFrame(rows)


def dependence():
    """The percentage of 200 samples of 100 rows on which the check of dependence fires, by their order."""
    rng, rows = np.random.default_rng(0), {}
    settings = {
        "normal": ("y", {}),
        "heavy tails": ("heavy", {}),
        "binary": ("event", {"family": families.Binomial()}),
        "counts": ("count", {"family": families.Poisson()}),
    }
    orders = {"as drawn": [], "sorted by x": ["x"], "by response": [0], "by group, response": ["g", 0]}
    for name, (left, options) in settings.items():
        fired = {order: [] for order in (*orders, "AR(1) 0.5")}
        for _ in range(200):
            for order, found in fired.items():
                keys = [key or left for key in orders.get(order, [])]
                data = serial_sample(rng, 100, 0.0 if order in orders else 0.5).sort_values(keys)
                selection = aicext.compare([f"{left} ~ x + C(g)"], data, **options)
                found.append("Check, dependence" in str(selection.summary()))
        rows[name] = {order: f"{100 * np.mean(found):.1f}" for order, found in fired.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def serial_sample(rng, nobs, memory):
    """Draw responses whose noise is made from one standard normal AR(1) series."""
    x, shocks = rng.normal(size=nobs), rng.normal(size=nobs + 100)
    noise = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks)[100:]
    level = stats.norm.cdf(noise)
    responses = {
        "y": x + noise,
        "heavy": x + np.exp(x / 2) * stats.t.ppf(level, 3),
        "event": (level < stats.logistic.cdf(x - 1.5)) * 1,
        "count": stats.poisson.ppf(level, np.exp(0.5 + x / 2)),
    }
    return pd.DataFrame({"x": x, "g": rng.integers(3, size=nobs), **responses})


def mixed():
    """The true bias of y ~ x + (1 | g), for which k is 4, and each estimate's mean and its spread."""
    rng, rows = np.random.default_rng(0), {}
    formula, methods = "y ~ x + (1 | g)", ("tic", "loo", "eic", "parametric")
    for groups, sd in ((5, 1), (20, 1), (100, 1), (20, 0)):
        frame = pd.DataFrame({"g": np.repeat(np.arange(groups), 6), "x": np.tile([-1, 0, 1], 2 * groups)})
        # Data whose estimates are exactly a residual sd of 1 and this sd of the groups.
        means = stats.zscore(np.arange(groups)) * np.sqrt(sd**2 + 1 / 6)
        within = np.tile(np.repeat([-1, 1], 3), groups) * np.sqrt(5 / 6)
        truth = aicext.MixedModel.from_formula(formula, frame.assign(y=means[frame.g] + within)).fit()
        true = aicext.simulate_mell(formula, truth, reps=4000, rng=groups).table.iloc[0]
        found = {method: [] for method in methods}
        for _ in range(60):
            y = sd * rng.normal(size=groups)[frame.g] + rng.normal(size=len(frame))
            fit = aicext.MixedModel.from_formula(formula, frame.assign(y=y)).fit()
            for method in methods:
                found[method].append(aicext.bias(fit, method, reps=50, rng=rng).estimate)
        columns = {"true": with_error(true.bias, true.bias_se)}
        for method, values in found.items():
            missing = np.isnan(values).sum()
            columns[method] = f"{mean_of(values)} sd {np.nanstd(values):.1f}, {missing} missing"
        rows[f"{groups} groups, sd {sd}"] = columns
    return pd.DataFrame.from_dict(rows, orient="index")


STUDIES = {
    study.__name__: study
    for study in (true_bias, estimators, search_bias, coverage, effects, dependence, mixed)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    names = parser.parse_args().studies or list(STUDIES)
    if unknown := set(names) - set(STUDIES):
        parser.error(f"no study is named {', '.join(sorted(unknown))}. Choose from {', '.join(STUDIES)}.")
    # Samples without an estimate are counted in the tables.
    warnings.simplefilter("ignore", aicext.AicextWarning)
    for name in names:
        start = time.process_time()
        table = STUDIES[name]()
        print(f"{name}: {inspect.getdoc(STUDIES[name])}\n\n{table.to_string()}")
        print(f"\n{time.process_time() - start:.0f} s of CPU\n", flush=True)


if __name__ == "__main__":
    main()
