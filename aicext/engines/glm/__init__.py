"""Many subsets of one regression, in batches of Newton steps.

`engine` answers the searches through `subsets`, which picks the method: `canonical` for the logit and
Poisson's log link, and otherwise the general maximiser. `information` gives covariances. `envelope` and
`moments` bound the likelihood of all submodels at once, for the exact search.
"""
