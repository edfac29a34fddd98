"""From what the user passed to the parts of a problem."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.genmod.families import Family, links, varfuncs
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.mixed_linear_model import MixedLM

from aicext._utils.types import IntArray
from aicext.design import Design, Environment, Response, Rows, as_frame, check_numbers
from aicext.engines.choose import engine_for
from aicext.engines.clusters import cluster_codes
from aicext.engines.engine import Engine
from aicext.engines.spec import ModelSpec
from aicext.errors import AicextError
from aicext.families.adapter.arguments import named_keywords
from aicext.models import LinearRegressionModel
from aicext.models.weights import check_frequencies

Column: TypeAlias = str | ArrayLike | None

_DICTS = ("model_kwargs", "fit_kwargs")
_WEIGHTS = ("weights", "var_weights", "freq_weights")
_SHIFTS = ("offset", "exposure")
_ROW_KEYWORDS = (*_WEIGHTS, *_SHIFTS, "groups")
_ROW_MODEL_KWARGS = (*_ROW_KEYWORDS, "exog_infl", "exog_precision", "exog_re")
_ROW_COV_KWDS = ("groups", "time")
_FAMILY_PARTS = (Family, links.Link, varfuncs.Binomial, varfuncs.NegativeBinomial, varfuncs.Power)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A formula with a model of its own, for `compare`.

    What is left out here is taken from the call to `compare`, except that a candidate which names a
    `model` or a `family` takes neither from there.

    Parameters
    ----------
    formula : str
        A patsy formula, in which ``.`` stands for every other column.
    model, family, weights, var_weights, freq_weights, offset, exposure, groups, model_kwargs, fit_kwargs
        As in `compare`.
    """

    formula: str
    _: KW_ONLY
    model: type | None = None
    family: Family | None = None
    weights: Column = None
    var_weights: Column = None
    freq_weights: Column = None
    offset: Column = None
    exposure: Column = None
    groups: Column = None
    model_kwargs: Mapping[str, Any] | None = None
    fit_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise AicextError(f"A formula is a string such as 'y ~ x', not a {type(self.formula).__name__}.")
        if self.model is not None and not isinstance(self.model, type):
            raise AicextError(f"model= takes a class, such as sm.Logit, not {self.model!r}.")
        if self.family is not None and not isinstance(self.family, Family):
            raise AicextError(
                f"family= takes an instance, such as sm.families.Poisson(), not {self.family!r}."
            )
        for name in _DICTS:
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise AicextError(f"{name}= takes a dict of keywords, not {value!r}.")

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in settings_of(self).items())
        return f"Candidate({self.formula!r}{settings})"


def labels_and_entries(candidates: Any) -> tuple[list[str], list[Any]]:
    """Unpack one candidate, several, or a dict of them. Only a dict gives labels."""
    if isinstance(candidates, Mapping):
        return [str(key) for key in candidates], list(candidates.values())
    several = isinstance(candidates, Iterable) and not isinstance(candidates, str)
    return [], list(candidates) if several else [candidates]


def settings_of(candidate: Candidate) -> dict[str, Any]:
    """Return the keywords that a candidate was given."""
    values = {each.name: getattr(candidate, each.name) for each in fields(candidate)[1:]}
    return {name: value for name, value in values.items() if value is not None}


def _completed(candidate: Candidate, shared: Candidate) -> Candidate:
    own, inherited = settings_of(candidate), settings_of(shared)
    if own.keys() & {"model", "family"}:
        inherited = {name: value for name, value in inherited.items() if name not in ("model", "family")}
    for name in own.keys() & inherited.keys() & set(_DICTS):
        own[name] = {**inherited[name], **own[name]}
    return Candidate(candidate.formula, **inherited | own)


@dataclass
class _RowValues:
    """Collects row-aligned values under keys that read well in a message. Equal sources share a key."""

    nrows: int | None
    values: dict[str, Any] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)
    frequencies: set[str] = field(default_factory=set)
    shifts: set[str] = field(default_factory=set)

    def add(self, keyword: str, value: Any, owner: str) -> str:
        key = keyword
        for attempt in range(len(self.values) + 1):
            if _identity(self.values.setdefault(key, value)) == _identity(value):
                break
            key = f"{keyword} of {owner!r}" + "'" * attempt
        if keyword in (*_WEIGHTS, "sampling_weights"):
            self.weights.add(key)
        if keyword == "freq_weights":
            self.frequencies.add(key)
        if keyword in _SHIFTS:
            self.shifts.add(key)
        return key

    def split(
        self, keywords: Mapping[str, Any], known: Iterable[str], owner: str, name: str = "{}"
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """Separate the keywords that have one value per row, as keys, from a private copy of the others."""
        aligned = {
            keyword: self.add(name.format(keyword), value, owner)
            for keyword, value in keywords.items()
            if value is not None and (keyword in known or self._has_one_per_row(keyword, value))
        }
        return aligned, {key: copy.deepcopy(value) for key, value in keywords.items() if key not in aligned}

    def learn(self, formulas: Sequence[str], data: Any, environment: Environment, search: bool) -> Design:
        """Return the design of some formulas and all the values collected."""
        design = Design.learn(
            formulas, data, environment=environment, aligned=self.values, weights=self.weights, search=search
        )
        for key in sorted(self.shifts) if design.in_memory else ():
            check_numbers(key, np.asarray(design.aligned(key)))
        for key in sorted(self.frequencies):
            design.reduce(partial(_check_frequencies, key), lambda *_: None)
        return design

    def _has_one_per_row(self, keyword: str, value: Any) -> bool:
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
        is_covariance = keyword == "sigma" and len(shape) == 2
        return shape[:1] == (self.nrows,) and keyword != "probs" and not is_covariance


def _check_frequencies(key: str, rows: Rows) -> None:
    check_frequencies(rows.aligned(key))


def _identity(value: object) -> object:
    """Return what is equal for equal settings, so that their candidates share one engine."""
    if isinstance(value, Mapping):
        return tuple((key, _identity(entry)) for key, entry in value.items())
    if isinstance(value, _FAMILY_PARTS):
        return type(value), _identity(vars(value))
    return (type(value), value) if isinstance(value, str | int | float) else id(value)


def _with_random_columns(candidate: Candidate, data: Any, environment: Environment) -> Candidate:
    """Turn MixedLM's `re_formula` into `exog_re`, which is missing on the rows that it cannot use."""
    keywords = dict(candidate.model_kwargs or {})
    text = keywords.pop("re_formula", None)
    if text is None or not issubclass(candidate.model or object, MixedLM):
        return candidate
    if not isinstance(text, str) or "exog_re" in keywords:
        raise AicextError("Give either re_formula, a string such as '~ x', or its columns as exog_re.")
    frame = as_frame(data)
    left, right = candidate.formula.partition("~")[0], text.strip().removeprefix("~")
    design = Design.learn([f"{left}~ {right}"], frame, environment=environment)
    columns = pd.DataFrame(design.exog(), design.positions, list(design.column_names))
    keywords["exog_re"] = columns.reindex(range(len(frame))).set_axis(frame.index)
    return replace(candidate, model_kwargs=keywords)


def _spec(candidate: Candidate, rows: _RowValues) -> ModelSpec:
    keywords = dict(candidate.model_kwargs or {})
    for name in ("family", *_ROW_KEYWORDS):
        if (value := getattr(candidate, name)) is not None and keywords.setdefault(name, value) is not value:
            raise AicextError(f"{name} is given both as a keyword and in model_kwargs. Give it once.")
    family = copy.deepcopy(keywords.pop("family", None))
    aligned, model_kwargs = rows.split(keywords, _ROW_MODEL_KWARGS, candidate.formula)
    fit_kwargs = dict(candidate.fit_kwargs or {})
    cov_aligned: dict[str, str] = {}
    if fit_kwargs.get("cov_kwds"):
        cov_aligned, fit_kwargs["cov_kwds"] = rows.split(
            fit_kwargs["cov_kwds"], _ROW_COV_KWDS, candidate.formula, name="cov_kwds[{!r}]"
        )
    model = candidate.model or (LinearRegressionModel if family is None else GLM)
    return ModelSpec(model, family, aligned, model_kwargs, fit_kwargs, cov_aligned)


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


def prepare(
    candidates: Sequence[str | Candidate],
    shared: Candidate,
    data: Any,
    environment: Environment,
    cluster: Column,
    n_jobs: int | None,
    search: bool = False,
    sampling_weights: Column = None,
) -> Prepared:
    """Fix the rows, evaluate each term once, and choose the engines."""
    if data is None:
        raise AicextError("Formulas need data: pass a DataFrame as the second argument.")
    rows = _RowValues(_count_rows(data))
    cluster_key = None if cluster is None else rows.add("cluster", cluster, "")
    sampling = None if sampling_weights is None else rows.add("sampling_weights", sampling_weights, "")
    own = [Candidate(each) if isinstance(each, str) else each for each in candidates]
    keys = [_identity(settings_of(candidate)) for candidate in own]
    specs: dict[object, tuple[ModelSpec, bool]] = {}
    for key, candidate in zip(keys, own, strict=True):
        if key not in specs:
            complete = _completed(candidate, shared)
            spec = _spec(_with_random_columns(complete, data, environment), rows)
            spec = replace(spec, sampling=sampling, cluster=cluster_key)
            _check_sampling_weights_suit(spec)
            specs[key] = spec, complete.model is None and spec.family is None
    design = rows.learn([candidate.formula for candidate in own], data, environment, search)
    if not design.in_memory and (cluster_key or sampling):
        raise AicextError(
            f"{cluster_key or sampling}= needs each row's score, and so the rows in memory, but the data are "
            "a Dask frame. Select the columns you need and pass data.compute()."
        )
    groups: dict[tuple[int, object], list[int]] = {}
    for position, (formula, key) in enumerate(zip(design.formulas, keys, strict=True)):
        groups.setdefault((formula.response, key), []).append(position)
    engines = {}
    for (response, key), positions in groups.items():
        spec, by_default = specs[key]
        if by_default:
            _check_default_model_suits(design.responses[response])
        engines[engine_for(design, response, spec, n_jobs)] = positions
    return Prepared(design, engines, None if cluster is None else cluster_codes(design.aligned("cluster")))


def _check_sampling_weights_suit(spec: ModelSpec) -> None:
    if "sampling_weights" in {*spec.aligned, *spec.model_kwargs} - {
        *named_keywords(spec.model, inherited=True)
    }:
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
    shape = (len(first),) if isinstance(first, list) else getattr(first, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else None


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


def distinct_labels(labels: Sequence[str], tags: Sequence[str]) -> list[str]:
    """Tell apart candidates that share a label: by their tags where those differ, and else by number."""
    kinds = Counter(label for label, _ in set(zip(labels, tags, strict=True)))
    named = [
        f"{label} [{tag}]" if tag and kinds[label] > 1 else label
        for label, tag in zip(labels, tags, strict=True)
    ]
    repeats = Counter(named)
    return [f"{label} #{number}" if repeats[label] > 1 else label for number, label in enumerate(named, 1)]
