"""The families of ``scipy.stats``, fitted to one sample.

A `sample` holds exact values and intervals. `support` decides which parameters stay fixed. The usual
families are in the `catalogue`, with exact derivatives, and any other is `numerical`. `likelihood` joins a
`family` and a sample into a `Regression` without regressors, which is all that the bias estimators ask for.
"""
