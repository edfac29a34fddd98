"""The Design: the common rows, term blocks and responses of a set of formulas."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model
from aicext.design.columns.layout import Layout
from aicext.design.factors.expressions import Expression
from aicext.design.factors.lags import Lag, learn_lags
from aicext.design.factors.names import Environment, Scope
from aicext.design.factors.reading import (
    FormulaReader,
    Parsed,
    columns_of,
    named_columns,
    response_of,
    row_rule,
    trials_of,
    write_out,
)
from aicext.design.fitted.attachment import Attachment, attach
from aicext.design.frames.matching import UsedRows
from aicext.design.frames.table import Header, Values, as_frame, is_dask, unwrap
from aicext.design.row_keywords import PRECISIONS, SECOND_PARTS, SHIFTS, RowKeyword
from aicext.design.rows.block import Encoder, RowRule, Rows, check_numbers
from aicext.design.rows.memory import MemoryRows, Snapshot
from aicext.design.rows.partitions import PartitionedRows
from aicext.design.scales.scale import Scale, Slopes
from aicext.design.text.parsing import has_left_side, parse_left, parse_right, split_formula
from aicext.design.text.spelling import quote
from aicext.design.values import INTERCEPT, Formula
from aicext.errors import AicextError, listing, warn

T = TypeVar("T")


class Design:
    """Several formulas on one set of rows, with every term evaluated once. Make one with `learn`.

    Attributes
    ----------
    terms : tuple of Term
        The intercept first, if any formula has one. With one formula they are in patsy's order.
    written : tuple of int
        The terms in the order in which the formulas name them.
    blocks : tuple of Block
        In column order, and sorted by term.
    column_names : tuple of str
    responses : tuple of Response
    formulas : tuple of Formula
        In the order given.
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
    """

    def __init__(
        self,
        formulas: Sequence[Parsed],
        expressions: Mapping[str, Expression],
        source: MemoryRows | PartitionedRows,
        named: Mapping[str, str],
        search: bool,
        lags: Mapping[str, Lag] = MappingProxyType({}),
        notes: tuple[str, ...] = (),
    ) -> None:
        factors = source.learn(expressions)
        lefts = list(dict.fromkeys(parsed.left for parsed in formulas))
        self.responses = tuple(response_of([factors[key] for key in left]) for left in lefts)
        self._source, self._named = source, named
        self._layout = layout = Layout([parsed.right for parsed in formulas], factors, search)
        self._encoder = Encoder(factors, layout.codings, lefts, dict(lags))
        self.lags, self.notes = tuple(lags), notes
        self.terms, self.written = layout.terms, layout.written
        self.blocks, self.column_names = layout.blocks, layout.column_names
        self.formulas = tuple(
            Formula(parsed.text or write_out(parsed, factors), lefts.index(parsed.left), blocks)
            for parsed, blocks in zip(formulas, layout.listed, strict=True)
        )
        self._listed = {(f.response, frozenset(f.blocks)): f for f in reversed(self.formulas)}
        self._rights = {
            formula: parsed.right for formula, parsed in zip(self.formulas, formulas, strict=True)
        }
        census = source.census
        self.nobs, self.n_dropped, self.lost = census.nobs, census.total - census.nobs, dict(census.lost)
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
        """
        if not formulas:
            raise AicextError("There are no formulas. Give at least one, such as 'y ~ x'.")
        frame = data if is_dask(data) and hasattr(data, "columns") else as_frame(data)
        scope = Scope(Header(frame.columns), environment, None if is_dask(frame) else frame.index)
        named = named_columns(aligned, scope)
        reader = FormulaReader(scope, set(named.values()), partial(_first_rows, frame, scope.header))
        parsed = [reader.read(text) for text in formulas]
        expressions = reader.expressions(parsed)
        rule = row_rule(parsed, expressions, aligned, weights, scope)
        notes = (_passed_over(list(reader.passed_over)),) if reader.passed_over else ()
        for note in notes:
            warn(note)
        if is_dask(frame):
            return cls(parsed, expressions, PartitionedRows(frame, rule), named, search, notes=notes)
        lags = learn_lags(expressions.values(), frame, scope.vectors)
        source = MemoryRows(Snapshot(frame, rule.columns, scope.vectors), rule)
        return cls(parsed, expressions, source, named, search, lags, notes)

    def available(self, formula: Formula, keys: Collection[str]) -> Design:
        """Return the design of one formula on every row that it and these aligned keys could use."""
        products = {self.blocks[block].term: self._layout.codings[block].product for block in formula.blocks}
        right = self._rights.get(formula) or tuple(
            products[term] for term in self.written if term in products
        )
        parsed = Parsed(formula.text, self._encoder.responses[formula.response], right)
        expressions = {key: factor.expression for key, factor in self._encoder_of(formula).factors.items()}
        old = self._source.rule
        aligned = {key: old.aligned[key] for key in keys}
        weights = tuple(key for key in old.weights if key in aligned)
        rule = RowRule(
            columns_of(expressions, aligned), aligned, weights, old.headings, trials_of([parsed], expressions)
        )
        if isinstance(self._source, PartitionedRows):
            return Design(
                [parsed], expressions, PartitionedRows(self._source.frame, rule), self._named, False
            )
        self._source.snapshot.check_unchanged(rule.columns)
        source = MemoryRows(self._source.snapshot, rule)
        return Design([parsed], expressions, source, self._named, False, self._encoder.lags)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_exog": None, "_jacobians": {}}

    # Terms, blocks and columns

    def code(self, term_masks: BoolArray) -> BoolArray:
        """Return the (M, B) blocks of (M, T) subsets of terms that respect marginality."""
        return self._layout.code(term_masks)

    def term_masks(self, block_masks: BoolArray) -> BoolArray:
        """Return the terms that own the blocks, along the last axis."""
        return self._layout.term_masks(block_masks)

    def column_masks(self, block_masks: BoolArray) -> BoolArray:
        """Return the columns of the blocks, along the last axis."""
        return np.repeat(block_masks, self._encoder.widths, axis=-1)

    def mask(self, formula: Formula) -> BoolArray:
        """Mark a formula's blocks."""
        mask = np.zeros(len(self.blocks), dtype=bool)
        mask[list(formula.blocks)] = True
        return mask

    def columns(self, formula: Formula) -> IntArray:
        """Return a formula's columns, in its own order."""
        return np.array([at for block in formula.blocks for at in self.blocks[block].columns], dtype=np.intp)

    def formula(self, response: int, mask: BoolArray) -> Formula:
        """Return the listed formula with these blocks, or else one that is written out."""
        listed = self._listed.get((response, frozenset(np.flatnonzero(mask).tolist())))
        return listed or Formula(
            self.describe(response, mask[None])[0], response, self._layout.in_patsy_order(mask)
        )

    def describe(self, response: int, block_masks: BoolArray) -> Sequence[str]:
        """Return, for each row of `block_masks`, a formula that gives those columns."""
        texts = self._layout.write(self.responses[response].code, self.term_masks(block_masks))
        # Formulas that order the same terms differently may code them differently.
        for row, mask in enumerate(block_masks if len(self.formulas) > 1 else ()):
            if listed := self._listed.get((response, frozenset(np.flatnonzero(mask).tolist()))):
                texts[row] = listed.text
        return texts

    def parse_term(self, text: str) -> int:
        """Return the number of a term, however it is spaced and its factors are ordered."""
        return self._layout.find(text)

    def parse_terms(self, text: str) -> BoolArray:
        """Mark the terms of a formula or a right side, such as 'y ~ a + b' or 'a*b'. ``.`` is all of them.

        The intercept is marked if the design has one, whatever the text says.
        """
        if not isinstance(text, str):
            raise AicextError(f"A formula must be text such as 'y ~ x', not {text!r}.")
        right = text.strip().removeprefix("~")
        if has_left_side(right):
            left, right = split_formula(right)
            if tuple(parse_left(left)) not in self._encoder.responses:
                raise AicextError(f"The left side of {text!r} is not {self.responses[0].code!r}.")
        mask = np.array([not term.factors for term in self.terms], dtype=bool)
        everything = [coding.product for coding in self._layout.codings if coding.product]
        for product in parse_right(right, lambda: everything).terms:
            mask[self.parse_term(":".join(product))] = True
        return mask

    # Rows

    @property
    def source_index(self) -> pd.Index[Any] | None:
        """The labels of all the rows of the data, used or not; None for a Dask frame."""
        return self._source.snapshot.index if isinstance(self._source, MemoryRows) else None

    def loss(self) -> str:
        """Say how many rows were left out, and which columns they lack."""
        worst_first = sorted(self.lost.items(), key=lambda entry: -entry[1])
        columns = ", ".join(f"{column}: {rows:,}" for column, rows in worst_first[:10])
        more = f", and {len(worst_first) - 10} more columns" if len(worst_first) > 10 else ""
        reason = f"Rows lost by column: {columns}{more}." if columns else "They have no weight or no trials."
        return f"{self.n_dropped:,} of {self.nobs + self.n_dropped:,} rows were left out. {reason}"

    @property
    def labels(self) -> pd.Index[Any]:
        """The labels of the rows used."""
        return self._memory().labels

    @property
    def used_rows(self) -> UsedRows:
        """Which rows of the data are used. It pairs values that are given later with them."""
        return UsedRows(self.nobs + self.n_dropped, self.positions, self.labels)

    @property
    def positions(self) -> IntArray:
        """The places of the rows used in `source_index`."""
        return self._memory().positions

    def column(self, name: str) -> Any:
        """Return a column of the data on the rows used, or None. A large frame's unused ones are not kept."""
        values = self._memory().snapshot.find(name)
        return None if values is None else np.asarray(values[self.positions])

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows left out."""
        return self._memory().dropped if self.n_dropped or self.in_memory else pd.Index([])

    def _memory(self, columns: Collection[str] = ()) -> MemoryRows:
        if not isinstance(self._source, MemoryRows):
            raise AicextError(
                "This needs the rows in memory, but the data are a Dask frame. "
                "Pass data.compute(), or a sample that fits."
            )
        self._source.snapshot.check_unchanged(columns)
        return self._source

    def reduce(self, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows and `merge` the answers, never holding the whole matrix."""
        return self._source.reduce(self._encoder, function, merge)

    def exog(self) -> FloatArray:
        """Return all the columns, read-only."""
        if self._exog is None:
            self._exog = self._matrix(self._encoder)
            self._exog.flags.writeable = False
        return self._exog

    def exog_of(self, columns: ArrayLike) -> FloatArray:
        """Return a new matrix of some columns, without building the others."""
        wanted = np.arange(len(self.column_names))[_indexer(columns)]
        if self._exog is not None:
            return self._exog[:, wanted]
        encoder, built = self._encoder_behind(wanted)
        matrix = self._matrix(encoder)
        return matrix if np.array_equal(built, wanted) else matrix[:, _places(wanted, built)]

    def _matrix(self, encoder: Encoder) -> FloatArray:
        source = self._memory(encoder.columns)
        out = np.empty((self.nobs, sum(encoder.widths)), order="F")
        for block in source.blocks(encoder):
            encoder.fill(out[block], source.rows(encoder, block).encoded)
        return out

    def _encoder_behind(self, columns: IntArray) -> tuple[Encoder, IntArray]:
        """Return the encoder of the blocks that hold `columns`, and all the columns that it builds."""
        owners = np.repeat(np.arange(len(self.blocks)), self._encoder.widths)[columns]
        blocks = tuple(dict.fromkeys(owners.tolist()))
        return self._encoder.select(blocks), self.columns(Formula("", 0, blocks))

    def _encoder_of(self, formula: Formula) -> Encoder:
        return self._encoder.select(formula.blocks, [self._encoder.responses[formula.response]])

    def endog(self, response: int) -> FloatArray:
        """Return a response: (n,) values or level codes from 0, or (n, 2) successes and failures."""
        encoder = self._encoder.select((), [self._encoder.responses[response]])
        return self._memory(encoder.columns).rows(encoder).endog(0)

    def aligned(self, key: str) -> Any:
        """Return row-aligned values: float64 if they are numbers, and a DataFrame if one was given."""
        return self._memory([self._source.rule.aligned[key]]).rows(self._encoder).aligned(key)

    def aligned_column(self, key: str) -> str | None:
        """Return the column's name, if a row-aligned argument was given as one."""
        return self._named.get(key)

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

    def transform(self, new: Any, columns: ArrayLike | None = None) -> FloatArray:
        """Return the design's columns, or some of them, for new rows; NaN in a row that lacks a value.

        Only the raw columns behind those asked for are needed.
        """
        if columns is None:
            return self._encoder.select(range(len(self.blocks))).transform(new)
        wanted = np.arange(len(self.column_names))[_indexer(columns)]
        encoder, built = self._encoder_behind(wanted)
        values = encoder.transform(new)
        return values if np.array_equal(built, wanted) else values[:, _places(wanted, built)]

    def attach(self, model: Model, formula: Formula) -> None:
        """Make a statsmodels model built from a formula's columns act as if made by ``from_formula``."""
        encoder, raw = self._encoder_of(formula), None
        if self.in_memory:
            raw = self._memory(encoder.columns).table(encoder.columns)
        terms = tuple(self.terms[self.blocks[block].term] for block in formula.blocks)
        attach(model, formula.text, Attachment(encoder, terms, self.responses[formula.response]), raw)

    # The scale of a response

    def _scale(self, response: int) -> Scale:
        left = self._encoder.responses[response]
        return Scale.of(self.responses[response], self._encoder.factors[left[0]])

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

        def measure(rows: Rows) -> Slopes:
            freq = None if freq_key is None else rows.aligned(freq_key)
            return scale.measure(rows.fetch([column]).columns[column], rows.endog(response), freq)[0]

        return scale.total(self.reduce(measure, Slopes.merge))

    def invert(self, response: int, values: ArrayLike) -> FloatArray:
        """Return the y at which a response g(y) takes the given values, in their shape."""
        return self._scale(response).invert(values, lambda: self.original(response))


def _first_rows(frame: Any, header: Header, name: str) -> Values:
    """Return a column of a frame in memory, or of a Dask frame's first partition."""
    column = frame[header.label(name)]
    return unwrap(column.partitions[0].compute() if is_dask(frame) else column)


def _passed_over(names: Sequence[str]) -> str:
    return (
        f"'.' leaves out {listing(names)}, taken for a saved index or padding. End the formula with "
        f"+ {quote(names[0])} to take a column in, or with - {quote(names[0])} to say that it stays out."
    )


def _indexer(columns: ArrayLike) -> Any:
    array = np.asarray(columns)
    return array if array.dtype == bool else array.astype(np.intp)


def _places(wanted: IntArray, among: IntArray) -> IntArray:
    order = np.argsort(among)
    return order[np.searchsorted(among, wanted, sorter=order)]
