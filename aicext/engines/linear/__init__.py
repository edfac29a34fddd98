"""Many Gaussian linear models, from one pass over the rows.

`squares` reduces the rows to a triangular factor, `rss` reads the residual sums of subsets from it, and
`rounding` finds and corrects the few that lose digits that way.
"""
