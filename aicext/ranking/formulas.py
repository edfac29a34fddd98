"""From formulas and a frame to groups of candidates on the same rows.

Each candidate's keywords are sorted into settings, which make its `ModelSpec`, and values with one entry
per row, which go to the `Design` so that they lose the rows that the formulas lose. Candidates with the
same response and settings then share an engine.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.families import Family, links, varfuncs
from statsmodels.genmod.generalized_linear_model import GLM

from aicext._utils.types import IntArray
from aicext.design import (
    PART_KEYWORDS,
    ROW_ROLES,
    Design,
    Environment,
    Response,
    Rows,
    as_frame,
    check_numbers,
)
from aicext.engines.choose import can_absorb, engine_for
from aicext.engines.clusters import cluster_codes
from aicext.engines.engine import Engine
from aicext.engines.spec import ModelSpec
from aicext.errors import AicextError
from aicext.families.adapter import adapter_for
from aicext.families.adapter.arguments import check_parts, named_keywords
from aicext.families.adapter.weights import check_frequencies
from aicext.models.linear import LinearRegressionModel
from aicext.models.survival import SurvivalModel
from aicext.ranking.candidates import Candidate, Column, completed, settings_of, whole_formula
from aicext.ranking.group import CandidateGroup
from aicext.ranking.random_terms import has_random_terms, with_random_terms
from aicext.search.enumerate import GivenCandidates

_ROW_COV_KWDS = ("groups", "time")
_FAMILY_PARTS = (Family, links.Link, varfuncs.Binomial, varfuncs.NegativeBinomial, varfuncs.Power)


@dataclass(frozen=True)
class Prepared:
    """Formulas on their common rows.

    Attributes
    ----------
    engines : dict of Engine to list of int
        One engine for each response and model, with the positions of the formulas that it fits.
    clusters : ndarray of int or None
        The independent unit of each row, as codes from 0.
    """

    design: Design
    engines: dict[Engine, list[int]]
    clusters: IntArray | None

    def given_groups(self, places: IntArray | None = None) -> list[CandidateGroup]:
        """Return each engine's formulas as a group. `places` says where each stood in the user's input."""
        groups = []
        for engine, positions in self.engines.items():
            formulas = [self.design.formulas[position] for position in positions]
            masks = np.array([self.design.mask(formula) for formula in formulas])
            own = np.array(positions) if places is None else places[positions]
            groups.append(
                CandidateGroup(engine, GivenCandidates(masks), own, [each.text for each in formulas])
            )
        return groups


def prepare(
    candidates: Sequence[str | Candidate],
    shared: Candidate,
    data: Any,
    environment: Environment,
    cluster: Column = None,
    n_jobs: int | None = None,
    *,
    sampling_weights: Column = None,
    search: bool = False,
    absorb: bool = False,
) -> Prepared:
    """Fix the rows, evaluate each term once, and choose the engines.

    With `search`, the design holds every coding that a subset of its one formula may need. With `absorb`,
    a factor of very many levels gets no dummies, if all the candidates that hold it can do without them.
    """
    if data is None:
        raise AicextError("Formulas need data: pass a DataFrame as the second argument.")
    rows = _RowValues(_count_rows(data))
    cluster_key = None if cluster is None else rows.add("cluster", cluster)
    sampling_key = None if sampling_weights is None else rows.add("sampling_weights", sampling_weights)

    own = [Candidate(each) if isinstance(each, str) else each for each in candidates]
    settings = [
        _identity({name: value for name, value in settings_of(each).items() if name not in PART_KEYWORDS})
        for each in own
    ]
    specs: dict[object, ModelSpec] = {}
    with_default_model = set()
    for setting, candidate in zip(settings, own, strict=True):
        if setting not in specs:
            complete = completed(candidate, shared)
            spec = _spec(_with_formulas_as_columns(complete, data, environment), rows)
            specs[setting] = replace(spec, sampling=sampling_key, cluster=cluster_key)
            _check_sampling_weights_suit(specs[setting])
            if complete.model is None and spec.family is None:
                with_default_model.add(setting)

    design = rows.learn([whole_formula(each, shared) for each in own], data, environment, search, absorb)
    if not design.in_memory and (cluster_key or sampling_key):
        raise AicextError(
            f"{cluster_key or sampling_key}= needs each row's score, and so the rows in memory, but the data "
            "are a Dask frame. Select the columns you need and pass data.compute()."
        )

    alike: dict[tuple[int, object, str, tuple[str, ...]], list[int]] = {}
    for position, (formula, setting) in enumerate(zip(design.formulas, settings, strict=True)):
        kind = formula.response, setting, design.second_part(formula), design.absorbs(formula)
        alike.setdefault(kind, []).append(position)
    kinds = []
    for (response, setting, second_part, absorbed), positions in alike.items():
        left = design.responses[response]
        if setting in with_default_model:
            _check_default_model_suits(left)
        spec = replace(specs[setting], second_part=second_part, absorbed=absorbed)
        _check_second_part_suits(spec)
        if any(map(has_random_terms, design.responses)):
            spec = with_random_terms(spec, left)
        if setting in with_default_model and any(part.keyword == "status" for part in left.parts):
            spec = replace(spec, model=PHReg)
        if left.parts:
            given = {*spec.aligned, *spec.model_kwargs}
            check_parts(spec.model, left, adapter_for(spec.model).keywords(spec.model), given)
        kinds.append((response, spec, positions))
    if any(spec.absorbed and not can_absorb(design.responses[left], spec) for left, spec, _ in kinds):
        design = design.with_dummies(design.absorbed)
        kinds = [(response, replace(spec, absorbed=()), positions) for response, spec, positions in kinds]
    engines = {engine_for(design, response, spec, n_jobs): positions for response, spec, positions in kinds}
    clusters = None if cluster_key is None else cluster_codes(design.aligned(cluster_key))
    return Prepared(design, engines, clusters)


@dataclass
class _RowValues:
    """Collects the values that have one entry per row, under keys that read well in a message.

    Attributes
    ----------
    values, keywords : dict
        By key, a column's name or the values themselves, and the keyword that they were given as.
    """

    nrows: int | None
    values: dict[str, Any] = field(default_factory=dict)
    keywords: dict[str, str] = field(default_factory=dict)

    def add(self, keyword: str, value: Any, formula: str = "") -> str:
        """Return the key of `value`: its keyword, unless another candidate gave that another value."""
        key, primes = keyword, ""
        while _identity(self.values.setdefault(key, value)) != _identity(value):
            key, primes = f"{keyword} of {formula!r}{primes}", primes + "'"
        self.keywords[key] = keyword
        return key

    def split(
        self, keywords: Mapping[str, Any], known: Collection[str], formula: str, template: str = "{}"
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """Return the key of each keyword that has one value per row, and a private copy of the others."""
        aligned = {
            keyword: self.add(template.format(keyword), value, formula)
            for keyword, value in keywords.items()
            if value is not None and (keyword in known or self._has_one_per_row(keyword, value))
        }
        return aligned, {key: copy.deepcopy(value) for key, value in keywords.items() if key not in aligned}

    def _has_one_per_row(self, keyword: str, value: Any) -> bool:
        shape = _shape(value)
        # Neither the covariance matrix of GLS nor the probabilities of a model's labels belong to rows.
        is_covariance = keyword == "sigma" and len(shape) == 2
        return shape[:1] == (self.nrows,) and keyword != "probs" and not is_covariance

    def learn(
        self, formulas: Sequence[str], data: Any, environment: Environment, search: bool, absorb: bool
    ) -> Design:
        """Return the design of some formulas and of all the values collected, which it checks."""
        weights = self._keys("precision", "freq", "sampling_weights")
        design = Design.learn(
            formulas,
            data,
            environment=environment,
            aligned=self.values,
            weights=weights,
            search=search,
            absorb=absorb,
        )
        if design.in_memory:
            for key in self._keys("offset", "exposure"):
                check_numbers(key, np.asarray(design.aligned(key)))
        for key in self._keys("freq"):
            design.reduce(partial(_check_frequencies, key), lambda *_: None)
        return design

    def _keys(self, *roles: str) -> list[str]:
        """Return the keys of the values that have any of these roles in a model."""
        return sorted(key for key, word in self.keywords.items() if ROW_ROLES.get(word, word) in roles)


def _check_frequencies(key: str, rows: Rows) -> None:
    check_frequencies(rows.aligned(key))


def _identity(value: object) -> object:
    """Return what is equal for equal settings, so that their candidates share one engine."""
    if isinstance(value, Mapping):
        return tuple((key, _identity(entry)) for key, entry in value.items())
    if isinstance(value, _FAMILY_PARTS):
        return type(value), _identity(vars(value))
    # NaN is not equal to itself, and arrays have no one answer, so those count as equal only to themselves.
    return (type(value), value) if isinstance(value, str | int | float) and value == value else id(value)


def _with_formulas_as_columns(candidate: Candidate, data: Any, environment: Environment) -> Candidate:
    """Turn each keyword that holds a formula, such as ``re_formula``, into the keyword of its columns.

    The columns are missing on the rows that they cannot use, so that every candidate loses those.
    """
    keywords = dict(candidate.model_kwargs or {})
    if candidate.model is None or not keywords:
        return candidate
    for keyword, columns_keyword in adapter_for(candidate.model).formula_keywords.items():
        text = keywords.pop(keyword, None)
        if text is None:
            continue
        if not isinstance(text, str) or columns_keyword in keywords:
            raise AicextError(
                f"Give either {keyword}, a string such as '~ x', or its columns as {columns_keyword}."
            )
        frame = as_frame(data)
        left, right = candidate.formula.partition("~")[0], text.strip().removeprefix("~")
        design = Design.learn([f"{left}~ {right}"], frame, environment=environment)
        columns = pd.DataFrame(design.exog(), design.positions, list(design.column_names))
        keywords[columns_keyword] = columns.reindex(range(len(frame))).set_axis(frame.index)
    return replace(candidate, model_kwargs=keywords)


def _spec(candidate: Candidate, rows: _RowValues) -> ModelSpec:
    """Return a candidate's model and settings, and hand to `rows` its values with one entry per row."""
    keywords = dict(candidate.model_kwargs or {})
    for name, value in settings_of(candidate).items():
        if (name == "family" or name in ROW_ROLES) and keywords.setdefault(name, value) is not value:
            raise AicextError(f"{name} is given both as a keyword and in model_kwargs. Give it once.")
    family = copy.deepcopy(keywords.pop("family", None))
    aligned, model_kwargs = rows.split(keywords, ROW_ROLES, candidate.formula)
    fit_kwargs = dict(candidate.fit_kwargs or {})
    cov_aligned: dict[str, str] = {}
    if fit_kwargs.get("cov_kwds"):
        cov_aligned, fit_kwargs["cov_kwds"] = rows.split(
            fit_kwargs["cov_kwds"], _ROW_COV_KWDS, candidate.formula, template="cov_kwds[{!r}]"
        )
    if isinstance(family, str) and not issubclass(candidate.model or SurvivalModel, SurvivalModel):
        raise AicextError(f"family={family!r} names a SurvivalModel. Leave out model=.")
    model = candidate.model or (
        SurvivalModel if isinstance(family, str) else LinearRegressionModel if family is None else GLM
    )
    return ModelSpec(model, family, aligned, model_kwargs, fit_kwargs, cov_aligned)


def _check_second_part_suits(spec: ModelSpec) -> None:
    if not (part := spec.second_part):
        return
    keyword = PART_KEYWORDS[part]
    if keyword not in adapter_for(spec.model).keywords(spec.model):
        suits = "sm.ZeroInflatedPoisson, its kin, or HurdleCountModel" if part == "zero" else "BetaModel"
        raise AicextError(
            f"{spec.name} has no {part} part. Give model={suits}, or give {part}= only to each Candidate "
            "that has one."
        )
    if keyword in {*spec.aligned, *spec.model_kwargs}:
        raise AicextError(f"Give either {part}=, a formula, or its columns as {keyword}, but not both.")


def _check_sampling_weights_suit(spec: ModelSpec) -> None:
    misplaced = "sampling_weights" in {*spec.aligned, *spec.model_kwargs}
    if misplaced and "sampling_weights" not in named_keywords(spec.model, inherited=True):
        raise AicextError("Give sampling_weights= to the call itself, not in model_kwargs.")
    if spec.sampling is None:
        return
    if "freq_weights" in spec.aligned:
        raise AicextError(
            "sampling_weights= needs one row for each unit that was sampled, so it cannot go with "
            "freq_weights=. Repeat the rows, as in data.loc[data.index.repeat(counts)]."
        )
    if "cov_type" in spec.fit_kwargs:
        raise AicextError(
            "With sampling_weights= the standard errors are design-based sandwiches. Leave cov_type and "
            "cov_kwds out of fit_kwargs, and give any clusters as cluster=."
        )


def _count_rows(data: Any) -> int | None:
    """Return the length of the data, unless finding it would read a lazy frame."""
    first = next(iter(data.values()), ()) if isinstance(data, Mapping) else data
    shape = _shape(first)
    return shape[0] if shape and isinstance(shape[0], int) else None


def _shape(value: Any) -> tuple[Any, ...]:
    return (len(value),) if isinstance(value, list) else getattr(value, "shape", ())


def _check_default_model_suits(response: Response) -> None:
    if len(response.names) == 2:
        raise AicextError(
            f"The left side {response.code!r} has two columns. For successes and failures, give "
            "family=sm.families.Binomial(); for their sum, write it inside I(...)."
        )
    if response.two_valued:
        raise AicextError(
            f"The response {response.code!r} has only two values, so there is no default model. For logistic "
            "regression give family=sm.families.Binomial(); for a linear model give "
            "model=aicext.LinearRegressionModel."
        )
    if response.levels is not None:
        raise AicextError(
            f"The response {response.code!r} holds labels, which a linear model cannot fit. "
            "Give model=aicext.CategoricalModel, or statsmodels' OrderedModel if the labels have an order."
        )
