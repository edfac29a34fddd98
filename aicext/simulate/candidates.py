"""The candidates of a simulation, as likelihoods on the rows of a frame."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.design import Design, Environment, Formula
from aicext.engines.engine import Engine
from aicext.errors import AicextError
from aicext.families.mixed.likelihood import MixedLikelihood
from aicext.mle.grouped import GroupedRows
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.ranking.candidates import Candidate, whole_formula
from aicext.ranking.formulas import prepare
from aicext.ranking.group import CandidateGroup
from aicext.ranking.rivals import reconciled


@dataclass(frozen=True, eq=False)
class SimulatedCandidate:
    """One candidate on the rows of a frame. `group` holds its Jacobian, where left sides differ."""

    engine: Engine
    formula: Formula
    group: CandidateGroup

    @property
    def design(self) -> Design:
        """The design that all the candidates share."""
        return self.engine.design

    @property
    def exog(self) -> FloatArray:
        """The candidate's own columns."""
        return self.design.exog_of(self.design.columns(self.formula))

    def likelihoods(self) -> tuple[Regression, MixedLikelihood | None]:
        """Return `regression`; with random effects, the one given them, and the mixed likelihood."""
        engine = self.group.candidates
        if engine.mixed is None:
            return self.regression(), None
        regression, mixed = likelihoods(engine.rowwise(self.design.mask(self.formula)), engine.model_name)
        assert mixed is not None
        # The number of nodes that these data needed may not do for other samples.
        return regression, replace(mixed, quadrature=engine.mixed.quadrature)

    def regression(self, exog: FloatArray | None = None) -> Regression:
        """Return the likelihood on arrays, with its own columns or with others."""
        if self.engine.mixed is not None:
            raise AicextError(
                "A candidate with random effects needs a fitted result as the truth, which fixes the groups."
            )
        if self.engine.regression is not None:
            return self.engine.regression_on(self.design.columns(self.formula), exog)
        return with_density(self.engine.rowwise(self.design.mask(self.formula)), self.engine.model_name)


def likelihoods(fit: RowFit, model_name: str) -> tuple[Regression, MixedLikelihood | None]:
    """Return a fit's regression, and with random effects the mixed likelihood that is made from it."""
    if isinstance(fit.model, GroupedRows) and isinstance(mixed := fit.model.by_group, MixedLikelihood):
        return mixed.regression, mixed
    return with_density(fit, model_name), None


def with_density(fit: RowFit, model_name: str) -> Regression:
    """Return a fit's likelihood, or refuse one that cannot be evaluated on other responses."""
    if not isinstance(fit.model, Regression):
        raise AicextError(f"{model_name} cannot be simulated: its density is not known.")
    return fit.model


@dataclass(frozen=True)
class SimulationSetup:
    """The candidates, the keywords that they share, and the names that their formulas may use."""

    candidates: Sequence[str | Candidate]
    shared: Candidate
    environment: Environment

    @classmethod
    def of(
        cls, candidates: Sequence[str | Candidate], shared: Candidate, environment: Environment
    ) -> SimulationSetup:
        """Keep only the names that the formulas mention, since workers must be sent them."""
        texts = (
            whole_formula(Candidate(each) if isinstance(each, str) else each, shared) for each in candidates
        )
        known: ChainMap[str, Any] = ChainMap(*map(dict, environment))
        words = {word for text in texts for word in re.findall(r"\w+", text)}
        return cls(candidates, shared, ({word: known[word] for word in words if word in known},))

    def on(self, frame: pd.DataFrame) -> list[SimulatedCandidate]:
        """Return the candidates in their order, or refuse those that are not comparable."""
        prepared = prepare(self.candidates, self.shared, frame, self.environment, n_jobs=1)
        design = prepared.design
        if design.lags:
            # Samples are read end to end, so a lag would reach from one into the next.
            raise AicextError(
                f"simulate_mell cannot take the lag {design.lags[-1]!r} in a formula. Make it a column: "
                "of the frame that a function returns as the truth, or of data=."
            )
        groups = reconciled(prepared.given_groups())
        candidates = {
            place: SimulatedCandidate(engine, design.formulas[place], group)
            for (engine, places), group in zip(prepared.engines.items(), groups, strict=True)
            for place in places
        }
        return [candidates[place] for place in sorted(candidates)]

    def learn(self, formula: str, data: Any) -> Design:
        """Return the design of one formula alone."""
        return Design.learn([formula], data, environment=self.environment)

    def check_left_side(self, candidate: SimulatedCandidate, frame: pd.DataFrame) -> None:
        """Refuse a left side that learns from the data, since each sample would have a scale of its own."""
        left, design = candidate.engine.left, candidate.design
        if not left.transformed:
            return
        # A fixed transform gives the first half of the rows the same values, with or without the rest.
        half = design.nobs // 2
        alone = self.learn(f"{left.code} ~ 1", frame.loc[design.labels[:half]]).endog(0)
        if not np.allclose(alone, design.endog(candidate.formula.response)[:half], rtol=1e-9, atol=0):
            raise AicextError(
                f"The left side {left.code!r} depends on the other rows, so every sample would have a scale "
                "of its own. Use the column as it stands, or a transform with fixed constants."
            )
