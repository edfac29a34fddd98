"""The engine of a search, with the mask of every subset."""

import numpy as np

from aicext.ranking.candidates import Candidate
from aicext.ranking.formulas import prepare


def engine_and_masks(formula, data, **keywords):
    (engine,) = prepare([formula], Candidate("", **keywords), data, (), search=True).engines
    count = len(engine.terms) - 1
    bits = np.arange(2**count)[:, None] >> np.arange(count) & 1
    return engine, engine.code(np.column_stack([np.ones(len(bits)), bits]) > 0)
