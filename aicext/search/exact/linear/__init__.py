"""The branch and bound for least squares, which bounds a set of subsets without fitting any of them.

`search` sets it up. `space` reduces the problem to plain arrays, `nodes` bounds and splits sets of subsets,
and `frontier` decides which come next. `local` finds good models early, `shortlist` turns their criterion
into limits on the RSS, and `rounding` widens those limits. The arithmetic is in `kernel`.
"""
