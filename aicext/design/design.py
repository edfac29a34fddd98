"""The Design: a set of formulas together with the rows on which they are all evaluated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, reduce
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, IntArray, Model
from aicext.design.columns.absorbing import absorbable, check_levels
from aicext.design.columns.encoder import Encoder, usable_rows
from aicext.design.columns.fixed_parts import part_values
from aicext.design.columns.formulas import FormulaSet
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag, learn_lags
from aicext.design.factors.reading import FormulaReader, ParsedFormula
from aicext.design.factors.scope import Environment, Scope
from aicext.design.fitted.attachment import Attachment, SecondPart, attach
from aicext.design.frames.conversion import Values, as_frame, is_dask, unwrap
from aicext.design.frames.matching import UsedRows
from aicext.design.frames.row_keywords import PRECISIONS, SECOND_PARTS, SHIFTS, RowKeyword
from aicext.design.frames.snapshot import Snapshot
from aicext.design.frames.table import Header, check_numbers
from aicext.design.rows.block import Rows
from aicext.design.rows.memory import MemoryRows
from aicext.design.rows.partitions import PartitionedRows
from aicext.design.rows.rule import RowRule, named_columns, row_argument
from aicext.design.scales.scale import JacobianSummary, ResponseScale
from aicext.design.values import INTERCEPT, Formula
from aicext.errors import AicextError, warn

T = TypeVar("T")


class Design(FormulaSet):
    """Several formulas on one set of rows, with every term evaluated once. Make one with `learn`.

    Its terms, blocks and columns are described in `TermLayout`, and its formulas in `FormulaSet`.

    Attributes
    ----------
    nobs, n_dropped : int
        The numbers of rows used and left out.
    lost : dict
        For each column with missing values, the number of rows that lack it.
    in_memory : bool
        False for a Dask frame.
    lags : tuple of str
        The parts of the formulas that were computed on the frame as given, such as ``x.shift(1)``.
    notes : tuple of str
        What a summary should say of how the formulas were read.
    absorbed : dict
        The term of each factor whose dummies are left out, by its key, from the most levels to the fewest.
        Only an engine that allows for them may fit a model with one.
    """

    def __init__(
        self,
        formulas: Sequence[ParsedFormula],
        factors: Mapping[str, Factor],
        source: MemoryRows | PartitionedRows,
        lags: Mapping[str, Lag],
        search: bool = False,
        notes: tuple[str, ...] = (),
        absorbed: Sequence[str] = (),
    ) -> None:
        factors = {
            key: each if each.absorbed == (key in absorbed) else each.with_absorbed(not each.absorbed)
            for key, each in factors.items()
        }
        check_levels(factors)
        super().__init__(formulas, factors, search)
        self._source, self._given = source, (formulas, search)
        self.absorbed = {key: self._term_number((key,)) for key in absorbed}
        self._encoder = Encoder(self._factors, self._codings, self._lefts, lags)
        self.lags, self.notes = tuple(lags), notes
        counts = source.counts
        self.nobs, self.n_dropped, self.lost = counts.nobs, counts.total - counts.nobs, dict(counts.lost)
        self.in_memory = isinstance(source, MemoryRows)
        self._exog: FloatArray | None = None
        self._jacobians: dict[int, FloatArray] = {}

    @classmethod
    def learn(
        cls,
        formulas: Sequence[str],
        data: Any,
        *,
        environment: Environment,
        aligned: Mapping[str, Any] = MappingProxyType({}),
        weights: Collection[str] = (),
        search: bool = False,
        absorb: bool = False,
    ) -> Design:
        """Fix the common rows, and learn levels, knots and codings from them.

        Parameters
        ----------
        formulas : sequence of str
        data : pandas, Polars or Dask DataFrame, or dict of arrays
        environment : Environment
            The caller's namespaces, from `capture`. Only what the formulas name is kept.
        aligned : mapping
            From a key that reads well in messages to a column name or one value per row. A missing
            value loses the row, and a column named here is not part of ``.``.
        weights : collection of str
            The keys that are weights. They must not be negative, and a zero leaves the row out.
        search : bool
            Also learn every coding that a subset of the one formula can need.
        absorb : bool
            Leave out the dummies of factors with very many levels, where the formulas allow it.
        """
        if not formulas:
            raise AicextError("There are no formulas. Give at least one, such as 'y ~ x'.")
        frame = data if is_dask(data) and hasattr(data, "columns") else as_frame(data)
        scope = Scope(Header(frame.columns), environment, None if is_dask(frame) else frame.index)
        reserved = set(named_columns(aligned, scope).values())
        reader = FormulaReader(scope, reserved, partial(_first_rows, frame, scope.header))
        parsed = [reader.read(text) for text in formulas]
        expressions, notes = reader.expressions(parsed), reader.notes()
        arguments = {key: row_argument(key, given, key in weights, scope) for key, given in aligned.items()}
        rule = RowRule(parsed, expressions, arguments)
        for note in notes:
            warn(note)
        if is_dask(frame):
            partitions = PartitionedRows(frame, rule)
            return cls(parsed, partitions.learn(expressions), partitions, {}, search, notes)
        lags = learn_lags(expressions.values(), frame, scope.vectors)
        source = MemoryRows(Snapshot(frame, rule.columns, scope.vectors), rule)
        factors = source.learn(expressions)
        return cls(
            parsed,
            factors,
            source,
            lags,
            search,
            notes,
            absorbable(parsed, factors, factors) if absorb else (),
        )

    def available(self, formula: Formula, keys: Collection[str]) -> Design:
        """Return the design of one formula on every row that it and these aligned keys could use."""
        parsed = [self._as_parsed(formula)]
        expressions = {key: factor.expression for key, factor in self._encoder_of(formula).factors.items()}
        rule = RowRule(parsed, expressions, {key: self._source.rule.arguments[key] for key in keys})
        source, absorbed = self._source.with_rule(rule), self.absorbs(formula)
        return Design(parsed, source.learn(expressions), source, self._encoder.lags, absorbed=absorbed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_exog": None, "_jacobians": {}}

    # Rows

    def loss(self) -> str:
        """Say how many rows were left out, and which columns they lack."""
        return self._source.counts.describe()

    @property
    def labels(self) -> pd.Index[Any]:
        """The labels of the rows used."""
        return self._memory().labels

    @property
    def positions(self) -> IntArray:
        """The places of the rows used among all the rows of the data."""
        return self._memory().positions

    @property
    def used_rows(self) -> UsedRows:
        """The rows used, in a form that pairs them with values that are given later."""
        return UsedRows(self.nobs + self.n_dropped, self.positions, self.labels)

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows left out."""
        return self._memory().dropped if self.n_dropped or self.in_memory else pd.Index([])

    def column(self, name: str) -> Any:
        """Return a column of the data on the rows used, or None. A pickle keeps only the columns in use."""
        values = self._memory().snapshot.find(name)
        return None if values is None else values[self.positions]

    def variables(self, columns: ArrayLike) -> dict[str, Values]:
        """Return the columns of the data that some of the design's are made from, on the rows used."""
        return self.raw_columns(self._encoder.behind(self._column_numbers(columns))[0].raw_columns)

    def raw_columns(self, names: Collection[str]) -> dict[str, Values]:
        """Return some of the columns of the data that the formulas read, on the rows used."""
        return self._memory(names).table(names).columns

    def _memory(self, columns: Collection[str] = ()) -> MemoryRows:
        """Return the rows in memory, having checked the raw columns that are about to be read."""
        if not isinstance(self._source, MemoryRows):
            raise AicextError(
                "This needs the rows in memory, but the data are a Dask frame. "
                "Pass data.compute(), or a sample that fits."
            )
        self._source.snapshot.check_unchanged(columns)
        return self._source

    # The absorbed factors

    def absorbs(self, formula: Formula) -> tuple[str, ...]:
        """Return the keys of the absorbed factors that a formula holds."""
        terms = {self.blocks[block].term for block in formula.blocks}
        return tuple(key for key, term in self.absorbed.items() if term in terms)

    def with_dummies(self, keys: Collection[str]) -> Design:
        """Return the same formulas, terms and blocks, with columns for these absorbed factors."""
        formulas, search = self._given
        others = absorbable(formulas, self._factors, self.absorbed.keys() - set(keys))
        return Design(formulas, self._factors, self._source, self._encoder.lags, search, self.notes, others)

    def absorbed_factor(self, key: str) -> Factor:
        """Return one of the absorbed factors."""
        return self._factors[key]

    def absorbed_codes(self, key: str, new: pd.DataFrame | None = None) -> IntArray:
        """Return each row's place among an absorbed factor's levels; for `new` rows, -1 where it has none."""
        if new is None:
            return np.asarray(self._memory().rows(self._encoder).encoded(key), dtype=np.intp)
        table, keep = usable_rows(new, [self._factors[key]], self._encoder.lags)
        codes = np.full(len(new), -1)
        if keep.any():
            codes[keep] = self._factors[key].encode_new(table)
        return codes

    # Columns and responses

    def exog_by_blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield all the columns for one range of the rows in memory after another."""
        source = self._memory(self._encoder.raw_columns)
        for rows in self._encoder.row_blocks(self.nobs):
            yield rows, source.rows(self._encoder, rows).exog

    def reduce(self, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows and `merge` the answers, never holding the whole matrix."""
        return self._source.reduce(self._encoder, function, merge)

    def exog(self) -> FloatArray:
        """Return all the columns, read-only."""
        if self._exog is None:
            self._exog = self._memory().matrix(self._encoder)
            self._exog.flags.writeable = False
        return self._exog

    def exog_of(self, columns: ArrayLike) -> FloatArray:
        """Return a new matrix of some columns, without building the others."""
        wanted = self._column_numbers(columns)
        if self._exog is not None:
            return self._exog[:, wanted]
        encoder, places = self._encoder.behind(wanted)
        return self._memory().matrix(encoder)[:, places]

    def factor(self, columns: ArrayLike | None = None, counts: FloatArray | None = None) -> QRFactor:
        """Return the triangular factor of the columns or of some of them, on the data or on a resample.

        The columns of one part cannot stand in for those of another, so each part gets rows of its own.
        """
        wanted = np.arange(len(self.column_names)) if columns is None else self._column_numbers(columns)
        parts = self.column_parts[wanted]

        def factor_of(exog: FloatArray) -> QRFactor:
            exog, kinds = exog[:, wanted], np.unique(parts)
            if kinds.size < 2:
                return QRFactor.of(exog, counts)
            return reduce(QRFactor.merge, (QRFactor.of(exog * (parts == kind), counts) for kind in kinds))

        if counts is not None:
            return factor_of(self.exog())
        return self.reduce(lambda rows: factor_of(rows.exog), QRFactor.merge)

    def transform(self, new: Any, columns: ArrayLike | None = None) -> FloatArray:
        """Return the design's columns, or some of them, for new rows; NaN in a row that lacks a value.

        Only the raw columns behind those asked for are needed.
        """
        if columns is None:
            return self._encoder.select(range(len(self.blocks))).transform(new)
        encoder, places = self._encoder.behind(self._column_numbers(columns))
        return encoder.transform(new)[:, places]

    def _column_numbers(self, columns: ArrayLike) -> IntArray:
        """Read columns that are given as a mask or as numbers."""
        given = np.asarray(columns)
        return np.arange(len(self.column_names))[given if given.dtype == bool else given.astype(np.intp)]

    def endog(self, response: int) -> FloatArray:
        """Return a response: (n,) values or level codes from 0, or (n, 2) successes and failures."""
        encoder = self._encoder.select((), [self._lefts[response]])
        return self._memory(encoder.raw_columns).rows(encoder).endog(0)

    def _encoder_of(self, formula: Formula) -> Encoder:
        parts = (part.factors for part in self.responses[formula.response].parts)
        return self._encoder.select(formula.blocks, [self._lefts[formula.response], *parts])

    def part_values(self, response: int) -> dict[str, Any]:
        """Return the values of a response's fixed parts, such as its strata, by the model's keyword."""
        parts = self.responses[response].parts
        if not parts:
            return {}
        encoder = self._encoder.select((), [part.factors for part in parts])
        return part_values(parts, encoder, self._memory(encoder.raw_columns).rows(encoder).encoded)

    def new_strata(self, response: int, new: pd.DataFrame) -> np.ndarray | None:
        """Return the labels of a response's strata on new rows, with None where a value is missing."""
        parts = [part for part in self.responses[response].parts if part.keyword == "strata"]
        if not parts:
            return None
        encoder, labels = self._encoder.select((), [parts[0].factors]), np.full(len(new), None)
        table, keep = usable_rows(new, encoder.factors.values(), encoder.lags)
        if keep.any():
            labels[keep] = part_values(parts, encoder, lambda key: encoder.factors[key].encode_new(table))[
                "strata"
            ]
        return labels

    def attach(self, model: Model, formula: Formula) -> None:
        """Make a statsmodels model built from a formula's columns act as if made by ``from_formula``."""
        encoder = self._encoder_of(formula)
        raw = self._memory(encoder.raw_columns).table(encoder.raw_columns) if self.in_memory else None
        terms = tuple(self.terms[self.blocks[block].term] for block in formula.blocks)
        main, second_part = sum(not term.part for term in terms), None
        if terms[main:]:
            second_part = SecondPart(encoder.select(range(main, len(terms))), terms[main:])
            encoder = encoder.select(range(main), encoder.responses)
        response = self.responses[formula.response]
        attach(model, formula.text, Attachment(encoder, terms[:main], response, second_part), raw)

    # Arguments with one value per row

    def aligned(self, key: str) -> Any:
        """Return row-aligned values: float64 if they are numbers, and a DataFrame if one was given."""
        return self._memory([self._source.rule.arguments[key].column]).rows(self._encoder).aligned(key)

    def aligned_column(self, key: str) -> str | None:
        """Return the column's name, if a row-aligned argument was given as one."""
        argument = self._source.rule.arguments.get(key)
        return argument.column if argument and argument.is_named else None

    def argument(self, keyword: str, key: str) -> Any:
        """Return row-aligned values as a model takes them for `keyword`.

        A column that is named as a model's second part gets an intercept, as it would in a formula.
        """
        values, column = self.aligned(key), self.aligned_column(key)
        if keyword not in SECOND_PARTS or column is None:
            return values
        check_numbers(key, values)
        intercept = {INTERCEPT.name: 1.0} if np.ptp(values) else {}
        return pd.DataFrame(intercept | {column: values}, self.labels)

    def row_keywords(self, keys: Mapping[str, str]) -> dict[str, RowKeyword]:
        """Say how to read some keywords for new rows, given the key of each in this design."""
        return {
            keyword: RowKeyword.of_second_part(keyword, self.argument(keyword, key), self.aligned_column(key))
            if keyword in SECOND_PARTS
            else RowKeyword(keyword, self.aligned_column(key))
            for keyword, key in keys.items()
            if keyword in (*SHIFTS, *PRECISIONS, *SECOND_PARTS)
        }

    # The scale of a response

    def _scale(self, response: int) -> ResponseScale:
        return ResponseScale.of(self.responses[response], self._factors[self._lefts[response][0]])

    def original(self, response: int) -> Any:
        """Return the values of the raw column that a response is a function of."""
        column = self._scale(response).require_column()
        values = np.asarray(self._memory([column]).table([column]).columns[column])
        return values.astype(np.float64 if values.dtype.kind in "fiu" else values.dtype)

    def jacobian(self, response: int) -> FloatArray:
        """Return log|g'(y)| for each row of a response g(y), or raise IncomparableError."""
        if response not in self._jacobians:
            self._jacobians[response] = self._scale(response).jacobian(
                self.original(response), self.endog(response)
            )
            self._jacobians[response].flags.writeable = False
        return self._jacobians[response]

    def jacobian_sum(self, response: int, freq_key: str | None = None) -> float:
        """Return the sum of `jacobian`, with each row counted as often as the aligned `freq_key` says."""
        scale = self._scale(response)
        column = scale.require_column()
        if scale.is_identity:
            return 0.0

        def measure(rows: Rows) -> JacobianSummary:
            freq = None if freq_key is None else rows.aligned(freq_key)
            return scale.measure(rows.fetch([column]).columns[column], rows.endog(response), freq)[0]

        return scale.total(self.reduce(measure, JacobianSummary.merge))

    def invert(self, response: int, values: ArrayLike) -> FloatArray:
        """Return the y at which a response g(y) takes the given values, in their shape."""
        return self._scale(response).invert(values, lambda: self.original(response))


def _first_rows(frame: Any, header: Header, name: str) -> Values:
    """Return a column of a frame in memory, or of a Dask frame's first partition."""
    column = frame[header.label(name)]
    return unwrap(column.partitions[0].compute() if is_dask(frame) else column)
