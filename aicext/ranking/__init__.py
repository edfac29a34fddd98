"""From the user's candidates to a ranking of them.

A `Request` holds the keywords of one call. It turns formulas and fitted results into `CandidateGroup`s,
checks that their likelihoods can be compared, and poses a `Problem`. Solving that gives a `Ranking`, which
is all that a `Selection` holds. A bootstrap solves the same problem again on each resample.
"""
