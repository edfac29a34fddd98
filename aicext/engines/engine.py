"""The base of the engines: candidates that are subsets of one `Design`'s columns.

An `Engine` can build and fit the statsmodels model of any subset. Its subclasses add a way to score many
subsets quickly: `LinearEngine` from one QR factor, `GlmEngine` by Newton steps in batches, and
`RefitEngine` by one fit at a time, which serves any model.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from statsmodels.genmod.families.links import Identity, Link

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import PART_KEYWORDS, Design, Response, Term, UsedRows, keep_rows_in_place
from aicext.engines.coefficients import estimates_of
from aicext.engines.linear.squares import LeastSquares
from aicext.engines.protocol import CandidateSet, Estimates
from aicext.engines.regressors import DesignRegressors, Regressors
from aicext.engines.spec import ModelSpec
from aicext.engines.surrogate import Surrogate
from aicext.errors import AicextError
from aicext.families._compat import unwrapped
from aicext.families.adapter import Adapter, Observations, adapter_for
from aicext.families.adapter.records import ArrayForm
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.traits import in_words
from aicext.families.mixed.approximation import approximation_notes
from aicext.mle.regression import Regression
from aicext.mle.suprema import Suprema

AnyEngine = TypeVar("AnyEngine", bound="Engine")


class Engine(CandidateSet):
    """Fits one response of a design under one model. Masks are over the design's blocks of columns.

    Parameters
    ----------
    design : Design
    response : int
        Which of the design's responses.
    spec : ModelSpec
    n_jobs : int, optional
        Workers, for an engine that fits candidates one at a time.
    """

    design: Design
    can_resample_estimates = True

    def __init__(self, design: Design, response: int, spec: ModelSpec, n_jobs: int | None = None) -> None:
        self.design, self.response, self.spec, self.n_jobs = design, response, spec, n_jobs

    @classmethod
    def like(cls: type[AnyEngine], other: Engine) -> AnyEngine:
        """Return an engine of this class for the candidates of `other`."""
        engine = cls(other.design, other.response, other.spec, other.n_jobs)
        # A worker process would not find an adapter that the user registered in this one.
        engine.adapter = other.adapter
        # Each of these takes a pass over the rows, so what `other` has worked out is shared.
        known = vars(other).keys() & {"prototype", "_arrays", "sampling_weights"}
        vars(engine).update({name: vars(other)[name] for name in known})
        return engine

    # Building and fitting one candidate

    def build(self, exog: FloatArray | pd.DataFrame, counts: FloatArray | None = None) -> Model:
        """Return the unfitted model of `exog`, labelled if `exog` is, on a resample if one is given.

        The columns of a second part are known by their labels, so with one, `exog` must be a `frame`.
        """
        given = self._specification(exog, counts)
        model = self.adapter.build(given.model_class, given.endog, given.exog, given.keywords)
        self.adapter.configure(model, given.fit_kwargs)
        if given.sampling_weights is None:
            return model
        return self.adapter.with_sampling_weights(model, given.sampling_weights)

    def fit(self, model: Model, start: FloatArray | None = None, counts: FloatArray | None = None) -> Result:
        """Fit a model from `build`, with the covariance asked for. On a resample it needs no sandwich."""
        result = self.adapter.fit(model, start, self.fit_kwargs(counts))
        if self.clusters is None or counts is not None:
            return result
        result = self.adapter.with_clusters(result, self.clusters)
        unwrapped(result).use_t = bool(self.spec.fit_kwargs.get("use_t"))
        return result

    def fit_kwargs(self, counts: FloatArray | None = None) -> dict[str, Any]:
        """Return the user's keywords for ``fit``, with the row-aligned ones on the rows in use."""
        keywords = dict(self.spec.fit_kwargs)
        if self.spec.cov_aligned:
            keywords["cov_kwds"] = keywords["cov_kwds"] | self._aligned(
                self.spec.cov_aligned, self._rows(counts)
            )
        return keywords

    def frame(self, columns: IntArray) -> pd.DataFrame:
        """Return some of the design's columns with their labels."""
        design = self.design
        names = [design.column_names[column] for column in columns]
        return pd.DataFrame(design.exog_of(columns), index=design.labels, columns=names, copy=False)

    def columns(self, mask: BoolArray) -> IntArray:
        """Return the design's columns that one mask of blocks holds."""
        return np.flatnonzero(self.design.column_masks(mask[None])[0])

    def result(self, mask: BoolArray, start: FloatArray | None = None) -> Result:
        """Fit one candidate as an ordinary result that predicts on new frames."""
        result = self.fit(self.model_of(mask), start)
        keep_rows_in_place(result, self.design.row_keywords(self.spec.aligned).values())
        return result

    def resampled_result(self, mask: BoolArray, counts: FloatArray | None) -> Result:
        return self.result(mask) if counts is None else self.fit(self.model_of(mask, counts), None, counts)

    def model_of(self, mask: BoolArray, counts: FloatArray | None = None) -> Model:
        formula = self.design.formula(self.response, mask)
        model = self.build(self.frame(self.design.columns(formula)), counts)
        self.design.attach(model, formula)
        return model

    def result_on_available_rows(self, mask: BoolArray) -> Result:
        design = self.design_on_available_rows(mask)
        clusters_are_codes = self.spec.sandwich and isinstance(self.spec.cluster, np.ndarray)
        if clusters_are_codes and design.nobs > self.design.nobs:
            raise AicextError(
                "The clusters are known only on the rows that were ranked on. Give cluster= to the call that "
                "has the formulas and the data, or leave rows= out."
            )
        (formula,) = design.formulas
        return type(self)(design, formula.response, self.spec)._first_fit(design.mask(formula))

    def _first_fit(self, mask: BoolArray) -> Result:
        """Fit a candidate that was not scored, and so without a subclass's way to the peak that it found."""
        return Engine.result(self, mask)

    def new_strata(self, new: pd.DataFrame) -> np.ndarray | None:
        return self.design.new_strata(self.response, new)

    def factor(self, columns: IntArray, counts: FloatArray | None = None) -> QRFactor:
        """Return the triangular factor that decides the rank of some columns, on the data or a resample."""
        return self.design.factor(columns, counts)

    def estimates_on(self, exog: FloatArray) -> Estimates | None:
        if not self.in_memory or self.spec.second_part:
            return None
        model = self.build(pd.DataFrame(exog, self.design.labels).add_prefix("z"))
        return estimates_of(self.fit(model), self.adapter)

    def containing(self, masks: BoolArray | None) -> Result:
        if masks is None:
            return self.adapter.fit(self.prototype, None, {})
        columns = self.columns(np.logical_or.reduce(masks))
        return self.adapter.fit(self.build(self.frame(columns)), None, {})

    def ceilings(
        self, parent: BoolArray, masks: BoolArray, counts: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray] | None:
        """Return upper bounds on the llf of candidates close to `parent`, and their k, without fitting them.

        None means that this engine has no bound cheaper than `score`.
        """
        return None

    def suprema(self, counts: FloatArray | None = None) -> Suprema | None:
        """Return what bounds masks of the design's columns more quickly than `score` fits them, if any."""
        return None

    def surrogate(self, parent: BoolArray, counts: FloatArray | None = None) -> Surrogate | None:
        """Return a least squares problem that resembles the likelihood near `parent`, if there is one."""
        return None

    def full_regression(self, counts: FloatArray | None = None) -> Regression | None:
        """Return the likelihood with every column of the design, if this engine maximises it on arrays."""
        return None

    def squares_of(self, counts: FloatArray | None) -> LeastSquares | None:
        """Return the rows as reduced for least squares, if that is how this engine fits."""
        return None

    def _specification(
        self, exog: FloatArray | pd.DataFrame, counts: FloatArray | None = None
    ) -> Specification:
        """Return the arguments of the model of `exog`, on a resample if one is given."""
        rows, sampling_weights = self._rows(counts), self.sampling_weights
        keywords = {**self.spec.model_kwargs, **self._aligned(self.spec.aligned, rows)}
        for keyword, values in self.design.part_values(self.response).items():
            keywords[keyword] = values if rows is None else values.take(rows, axis=0)
        if part := self.spec.second_part:
            assert isinstance(exog, pd.DataFrame)
            is_second = exog.columns.str.startswith(f"{part}(")
            exog, second = exog.loc[:, ~is_second], exog.loc[:, is_second]
            keywords[PART_KEYWORDS[part]] = second if rows is None else second.take(rows, axis=0)
        if self.spec.family is not None:
            keywords["family"] = self.spec.family
        if counts is not None and rows is not None:
            exog = exog.take(rows, axis=0)
            if "freq_weights" in keywords:
                keywords["freq_weights"] = counts[rows]
            if "groups" in self.spec.aligned and self._terms_are_groups:
                # A group that was drawn twice becomes two groups. The repeats of each row stand together.
                repeat = np.arange(rows.size) - np.searchsorted(rows, rows)
                keywords["groups"] = pd.factorize(keywords["groups"])[0] * (repeat.max() + 1) + repeat
            if sampling_weights is not None:
                sampling_weights = counts[rows]
        response = self._endog(rows, exog.index if isinstance(exog, pd.DataFrame) else None)
        return Specification(
            self.spec.model, response, exog, keywords, self.spec.fit_kwargs, sampling_weights
        )

    @cached_property
    def _terms_are_groups(self) -> bool:
        """Whether the groups are independent units. A user's model may use them for anything else."""
        return self.row_groups() is not None

    def _rows(self, counts: FloatArray | None) -> IntArray | None:
        """Return the rows of a resample: once each if weights can count them, or else repeated."""
        if counts is None:
            return None
        if "freq_weights" in self.spec.aligned or self.spec.sampling is not None:
            return np.flatnonzero(counts)
        return np.repeat(np.arange(counts.size), counts.astype(np.intp))

    def _aligned(self, keys: Mapping[str, str], rows: IntArray | None) -> dict[str, Any]:
        values = {keyword: self.design.argument(keyword, key) for keyword, key in keys.items()}
        return {
            keyword: value.copy() if rows is None else value.take(rows, axis=0)
            for keyword, value in values.items()
        }

    def _endog(
        self, rows: IntArray | None, index: pd.Index[Any] | None
    ) -> FloatArray | pd.Series[Any] | pd.DataFrame:
        """Return the response on some rows, as a constructor takes it: labelled, if `index` is given."""
        response = self.left
        values = self.design.endog(self.response)
        values = values.copy() if rows is None else values[rows]
        if response.levels is not None:
            labels = pd.Categorical.from_codes(
                values.astype(np.intp), pd.Index(response.levels), response.ordered
            )
            return pd.Series(labels, index=index, name=response.names[0])
        if index is None:
            return values
        if values.ndim == 2:
            return pd.DataFrame(values, index=index, columns=list(response.names))
        return pd.Series(values, index=index, name=response.names[0])

    # The model

    @cached_property
    def adapter(self) -> Adapter:
        """The adapter of the model class."""
        return adapter_for(self.spec.model)

    @cached_property
    def prototype(self) -> Model:
        """The model with an intercept alone, which tells all that does not depend on the terms."""
        return self.build(self._intercept())

    @cached_property
    def _arrays(self) -> ArrayForm:
        """What a search needs of `prototype`. Most adapters can tell it without building the model."""
        return self.adapter.from_arrays(self._specification(self._intercept()))

    def _intercept(self) -> pd.DataFrame:
        names = ["Intercept", *[f"{self.spec.second_part}(Intercept)"] * bool(self.spec.second_part)]
        return pd.DataFrame(dict.fromkeys(names, 1.0), index=self.design.labels)

    @property
    def link(self) -> Link | None:
        return Identity() if self.least_squares else self._arrays.link

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """The names of all the coefficients, in their order on arrays; none if only a fit can tell."""
        names = self.design.column_names
        if self.link is not None or self.spec.second_part:
            return names
        if self.regression is None or self.adapter.absorbs_intercept:
            return ()
        # A multinomial logit has an equation for each label but the first.
        labels = self.adapter.outcomes(self.prototype)[1:]
        if len(labels) != self.regression.density.n_equations:
            return ()
        return tuple(f"{label}:{name}" for label in labels for name in names)

    @property
    def model(self) -> Model:
        return self.prototype

    @property
    def model_name(self) -> str:
        return self.spec.name

    @property
    def traits(self) -> tuple[str, ...]:
        traits = [self.model_name]
        # Only linear models, which have no settings, are fitted to rows that are not in memory.
        if self.in_memory:
            traits += self.adapter.traits(self.prototype)
        for keyword, value in {**self.spec.model_kwargs, **self.spec.fit_kwargs}.items():
            named = any(trait.startswith(f"{keyword}=") for trait in traits)
            if not named and (words := in_words(value)):
                traits.append(f"{keyword}={words}")
        for keyword, key in self.spec.aligned.items():
            column = self.design.aligned_column(key)
            if column is None and self.in_memory:
                column = " + ".join(map(str, getattr(self.design.aligned(key), "columns", ())))
            traits.append(f"{keyword}={column}" if column else keyword)
        return tuple(traits)

    @property
    def notes(self) -> tuple[str, ...]:
        of_integral = () if self.mixed is None else approximation_notes(self.mixed)
        return self.adapter.family_notes(self.spec.family) + of_integral

    # The likelihood as a sum over rows

    @property
    def regression(self) -> Regression | None:
        """The likelihood on arrays, if it has that form. Its first design is only the intercept."""
        return self._arrays.regression

    @property
    def regression_with_intercept(self) -> Regression | None:
        """`ArrayForm.with_intercept`, if the design has an intercept."""
        return self._arrays.with_intercept if any(not term.factors for term in self.terms) else None

    def regression_on(
        self, columns: IntArray, exog: FloatArray | None = None, model: Regression | None = None
    ) -> Regression:
        """Return `regression`, or `model`, with some of the design's columns or with `exog` as their values.

        The columns of a second part go to the second predictor.
        """
        model, exog = model or self.regression, self.design.exog_of(columns) if exog is None else exog
        assert model is not None
        if not self.spec.second_part:
            return model.with_exog(exog)
        is_main = columns < self.design.n_main_columns
        # The design may hold another kind of second part too, for rivals. Its columns are left empty.
        is_own = self.design.column_parts[columns[~is_main]] == self.spec.second_part
        return replace(model, exogs=(exog[:, is_main], exog[:, ~is_main] * is_own, *model.exogs[2:]))

    def regression_of(self, masks: BoolArray) -> tuple[Regression, BoolArray] | None:
        columns = self.design.column_masks(masks)
        used = columns.any(axis=0)
        if self.regression is None or self.spec.second_part or not used.any():
            return None
        return self.regression.with_exog(self.design.exog_of(np.flatnonzero(used))), columns[:, used]

    def row_groups(self) -> IntArray | None:
        if not self.in_memory:
            raise AicextError(
                "A measured bias or a bootstrap needs the rows in memory, but the data are a Dask frame. "
                "Pass data.compute(), or a sample that fits."
            )
        return super().row_groups() if self.regression is None else None

    def exogs(self, mask: BoolArray) -> list[FloatArray]:
        # Any predictors after those of the formula's terms, such as a scale's, are alike in all candidates.
        model = self.regression
        if model is not None and self.spec.second_part:
            return list(self.regression_on(self.columns(mask)).exogs)
        further = () if model is None else model.exogs[model.density.n_equations :]
        return [self.design.exog_of(self.columns(mask)), *further]

    # The rows

    @property
    def in_memory(self) -> bool:
        return self.design.in_memory

    @property
    def n_rows(self) -> int:
        return self.design.nobs

    @property
    def nobs(self) -> float:
        """The number of rows, or the sum of their frequency weights."""
        freq = self.observations.freq
        return float(self.n_rows if freq is None else round(freq.sum()))

    @property
    def observations(self) -> Observations:
        return self._arrays.observations

    @property
    def observations_key(self) -> Hashable | None:
        if not self.least_squares or self.left.column is None:
            return None
        # A left side of labels, such as I(y > 0), has no Jacobian to relate it to any other.
        variable = self.left.column if self.left.levels is None else self.left
        return id(self.design), variable, self.spec.aligned.get("freq_weights")

    @property
    def used_rows(self) -> UsedRows:
        return self.design.used_rows

    def design_on_available_rows(self, mask: BoolArray) -> Design:
        return self.design.available(self.design.formula(self.response, mask), self.spec.keys)

    def regressors(self, order: IntArray | None = None) -> Regressors:
        return DesignRegressors(self, order)

    def argument_column(self, keyword: str) -> str | None:
        keys = {**self.spec.aligned, "cluster": self.spec.cluster, "sampling_weights": self.spec.sampling}
        key = keys.get(keyword)
        return self.design.aligned_column(key) if isinstance(key, str) else None

    # The response

    @property
    def left(self) -> Response:
        return self.design.responses[self.response]

    @property
    def response_label(self) -> str:
        left = self.left
        if len(left.names) == 2:
            return f"{left.names[0]} successes, {left.names[1]} failures"
        if left.levels is None:
            return left.code
        if len(left.levels) == 2:
            return f"{left.code} (the probability of {left.levels[1]!r}, against {left.levels[0]!r})"
        return f"{left.code} ({len(left.levels)} levels, the first being {left.levels[0]!r})"

    def original(self) -> FloatArray:
        return np.asarray(self.design.original(self.response))

    def invert(self, values: FloatArray) -> FloatArray:
        return self.design.invert(self.response, values)

    def jacobian(self) -> FloatArray:
        return self.design.jacobian(self.response)

    def jacobian_sum(self) -> float:
        if self.sampled:
            return super().jacobian_sum()
        return self.design.jacobian_sum(self.response, self.spec.aligned.get("freq_weights"))

    # The terms

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.design.terms

    @property
    def written(self) -> tuple[Term, ...]:
        return tuple(self.terms[term] for term in self.design.written)

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return self.design.term_masks(masks)

    def code(self, term_masks: BoolArray) -> BoolArray:
        return self.design.code(term_masks)

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return self.design.describe(self.response, masks)

    # Sampling weights, clusters and standard errors

    @property
    def sampled(self) -> bool:
        return self.spec.sampling is not None

    @cached_property
    def sampling_weights(self) -> FloatArray | None:
        """The sampling weights, scaled to mean 1."""
        if self.spec.sampling is None:
            return None
        weights = np.asarray(self.design.aligned(self.spec.sampling), dtype=np.float64)
        weights = weights / weights.max()  # So that their sum cannot overflow.
        return np.asarray(weights / weights.mean())

    @cached_property
    def clusters(self) -> IntArray | None:
        """Each row's unit in the sandwich covariance, as a code from 0; None without a sandwich."""
        cluster = self.spec.cluster
        if not self.spec.sandwich:
            return None
        if cluster is None:
            return np.arange(self.design.nobs)
        return (
            pd.factorize(np.asarray(self.design.aligned(cluster)))[0] if isinstance(cluster, str) else cluster
        )

    @property
    def cov_type(self) -> str:
        return str(self.spec.fit_kwargs.get("cov_type", "nonrobust"))

    @property
    def robust(self) -> bool:
        return self.spec.robust

    @property
    def standard_errors(self) -> str:
        return "clustered" if self.spec.sandwich and not self.sampled else super().standard_errors

    def with_clusters(self, clusters: IntArray) -> Engine:
        same = self.clusters is not None and np.array_equal(self.clusters, pd.factorize(clusters)[0])
        if same or "cov_type" in self.spec.fit_kwargs:
            return self
        # Clusters change no likelihood, so the copy keeps all else that has been worked out.
        engine = copy.copy(self)
        engine.spec = replace(self.spec, cluster=clusters)
        del engine.clusters
        return engine

    def cov_groups(self) -> pd.DataFrame | None:
        groups = (self.fit_kwargs().get("cov_kwds") or {}).get("groups")
        return None if groups is None else pd.DataFrame(groups)

    def _cluster_column(self, name: str, data: Any) -> Any:
        values = self.design.column(name) if data is None else None
        return super()._cluster_column(name, data) if values is None else values
