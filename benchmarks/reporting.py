"""R² and its kin for a million linear models, against refitting a sample of them in statsmodels.

Run it as ``python benchmarks/reporting.py``.
"""

import numpy as np
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor
from timing import fastest, header
from workloads import simulate

import aicext

SAMPLE = 100


def refitted(data, terms):
    fit = sm.OLS(data["y"], sm.add_constant(data[terms])).fit()
    exog = fit.model.exog
    vif = max((variance_inflation_factor(exog, j) for j in range(1, exog.shape[1])), default=1)
    return fit.rsquared, fit.rsquared_adj, np.sqrt(fit.ssr / fit.nobs), vif


def main():
    print(header())
    data = simulate(1000, 20)
    selection = aicext.all_subsets("y ~ .", data)
    seconds, _ = fastest(lambda: selection.statistics(["r2", "adj_r2", "rmse"]))
    print(f"r2, adj_r2 and rmse of {len(selection):,} models: {seconds:.2f} s")
    seconds, table = fastest(selection.statistics)
    print(f"with max_vif as well: {seconds:.2f} s")
    held = selection.terms.sample(SAMPLE, random_state=0)
    peer, expected = fastest(lambda: [refitted(data, held.columns[row]) for row in held.to_numpy()])
    np.testing.assert_allclose(table.loc[held.index], expected, atol=1e-10)
    peer *= len(selection) / SAMPLE
    print(
        f"statsmodels, scaled up from {SAMPLE} models: {peer:,.0f} s, or {peer / seconds:,.0f} times as long"
    )

    tall = simulate(2000, 10)
    ours, theirs = aicext.compare(["y ~ ."], tall).best, sm.OLS(tall.pop("y"), sm.add_constant(tall)).fit()
    (seconds, found), (peer, expected) = (
        fastest(lambda fit=fit: fit.get_influence().resid_studentized_external) for fit in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected)
    print(
        f"studentized residuals of {len(tall):,} rows: {seconds:.4f} s, against {peer:.2f} s in statsmodels"
    )


if __name__ == "__main__":
    main()
