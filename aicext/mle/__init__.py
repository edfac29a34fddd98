"""Maximum likelihood on arrays. Nothing here knows a particular family, a formula or a statsmodels class.

There are two maximisers. A `Density` of linear predictors is fitted in batches, by way of `regression`,
`conditioning`, `maximize` and `newton`. Any other log likelihood is fitted alone, by `numerical`.
"""
