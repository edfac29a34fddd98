"""The proven best subsets under sampling weights, where each model's penalty must be measured."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from aicext.criteria import CRITERIA
from aicext.errors import AicextError
from aicext.mell.methods import METHODS
from aicext.search.exact.best import BestSubsets
from aicext.search.exact.local import LocalSearch
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import MOST_MODELS, Clock, OutOfTime
from aicext.search.scoring import Scored, Scorer

_MEASURED_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class BestByListing(BestSubsets):
    """Fits every subset, and measures the penalty of those whose log likelihood gives them a chance.

    Takeuchi's trace is not negative, so no model scores below −2 llf. Nothing closer is known without
    measuring it, which leaves branch and bound too little to work with.
    """

    def _fill(self, scorer: Scorer, shortlist: Shortlist, clock: Clock, local: LocalSearch) -> float:
        if self.count[0] > MOST_MODELS:
            raise AicextError(
                f"With sampling_weights=, best_subsets has to fit every subset, and these are more than "
                f"{MOST_MODELS:,}. Use stepwise, or narrow the search with keep= or max_terms=."
            )
        unpenalised, pieces = replace(scorer, criterion=CRITERIA["aic"]), []
        with suppress(OutOfTime):
            for piece in self._portions(unpenalised, clock, local):
                pieces.append(piece)
        fitted = Scored.join(pieces)
        floors = -2 * (fitted.llf + scorer.jacobian)
        if scorer.criterion.bias_method is None or not METHODS[scorer.criterion.bias_method].nonnegative:
            floors[:] = -np.inf
        floors[np.isnan(floors)] = -np.inf
        # Plain AIC is a good guess at the leaders, and they set the threshold that spares the rest.
        waiting = np.argsort(fitted.value, kind="stable")
        while waiting.size:
            shortlist.offer(scorer.rescore(fitted.take(waiting[:_MEASURED_AT_ONCE])))
            waiting = waiting[_MEASURED_AT_ONCE:]
            waiting = waiting[floors[waiting] <= shortlist.threshold]
            if clock.expired():
                break
        return float(floors[waiting].min(initial=np.inf)) if len(fitted) == len(self.subsets) else -np.inf
