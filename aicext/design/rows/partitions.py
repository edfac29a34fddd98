"""Rows that stay in the partitions of a Dask DataFrame. Only summaries of them travel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext.design.columns.encoder import Encoder
from aicext.design.factors.expressions import Expression, State, not_rowwise
from aicext.design.factors.factor import Factor
from aicext.design.factors.stateful import TransformState
from aicext.design.factors.summary import FactorSummary, summarise
from aicext.design.frames.conversion import unwrap
from aicext.design.frames.table import Header, Table
from aicext.design.pickling import Portable
from aicext.design.rows.block import Rows
from aicext.design.rows.rule import RowCounts, RowRule
from aicext.errors import AicextError

T = TypeVar("T")

_MERGED_AT_ONCE = 8
_ACROSS_PARTITIONS = "across the partitions of a Dask frame"


@dataclass(eq=False)
class _Findings(Portable):
    """What one pass learns of each expression: the states of its next transforms, or else its summary."""

    counts: RowCounts
    types: dict[str, Any] = field(default_factory=dict)
    summaries: dict[str, FactorSummary] = field(default_factory=dict)
    transforms: dict[tuple[str, str], TransformState] = field(default_factory=dict)

    def merge(self, other: _Findings) -> _Findings:
        return _Findings(
            self.counts.merge(other.counts),
            other.types | self.types,
            _merge_each(self.summaries, other.summaries),
            _merge_each(self.transforms, other.transforms),
        )


def _merge_each(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    if not (first and second):
        return first or second  # A partition without usable rows finds nothing.
    return {key: value.merge(second[key]) for key, value in first.items()}


class PartitionedRows:
    """The common rows of a Dask DataFrame. Each partition finds its own, so that needs no pass."""

    def __init__(self, frame: Any, rule: RowRule) -> None:
        header = Header(frame.columns)
        self.frame, self.rule = frame.copy(), rule
        self._labels = [header.label(name) for name in rule.columns]
        self.counts: RowCounts

    def with_rule(self, rule: RowRule) -> PartitionedRows:
        """Return the rows of the same data under another rule."""
        return PartitionedRows(self.frame, rule)

    def learn(self, expressions: Mapping[str, Expression]) -> dict[str, Factor]:
        """Learn all factors in one pass, plus one for each depth of stateful transforms."""
        states: dict[str, dict[str, Any]] = {key: {} for key in expressions}
        factors: dict[str, Factor] = {}
        while pending := {key: expression for key, expression in expressions.items() if key not in factors}:
            found = self._gather(partial(_examine, self.rule, pending, states), _Findings.merge)
            self.counts = found.counts
            self.counts.check()
            for (key, variable), transform in found.transforms.items():
                with expressions[key].explaining():
                    states[key][variable] = transform.finish()
            for key, summary in found.summaries.items():
                known = summary.check_rows
                if known is not None and not expressions[key].reproduces(
                    known.table, states[key], known.values
                ):
                    raise not_rowwise(summary.name, _ACROSS_PARTITIONS)
                factors[key] = Factor(expressions[key], states[key], summary, found.types, self.counts.nobs)
        return factors

    def reduce(self, encoder: Encoder, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows where it lies, and merge the answers in order."""
        count, answers = self._gather(
            partial(_apply, self.rule, encoder, function, merge), partial(_merge_answers, merge)
        )
        if count != self.counts.nobs:
            raise AicextError(
                f"The Dask frame had {self.counts.nobs:,} usable rows and now has {count:,}. "
                "Its source must not change: call .persist() on it, or write it to files first."
            )
        answer: T = answers[0]
        return answer

    def _gather(self, task: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        """Run `task` on every partition, and merge the answers in a tree that keeps their order."""
        import dask

        # As a value of its own, the task goes to each worker once.
        shared = dask.delayed(_Task(task), traverse=False)
        parts = [dask.delayed(_Task.run)(shared, part) for part in self.frame[self._labels].to_delayed()]
        combine = dask.delayed(_Task(partial(reduce, merge)), traverse=False)
        while len(parts) > 1:
            groups = blocks(len(parts), _MERGED_AT_ONCE)
            parts = [dask.delayed(_Task.run)(combine, parts[group]) for group in groups]
        answer: T = parts[0].compute()
        return answer


class _Task(Portable):
    """A function that Dask ships whole, without looking into its arguments."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def run(self, argument: Any) -> Any:
        return self._function(argument)


def _common_rows(rule: RowRule, partition: pd.DataFrame) -> tuple[Table, RowCounts]:
    raw = {name: unwrap(partition.iloc[:, place]) for place, name in enumerate(rule.columns)}
    keep, counts = rule.apply(raw, partition.index)
    rows = slice(None) if counts.nobs == counts.total else keep
    return Table.of(raw, partition.index, rows), counts


def _examine(
    rule: RowRule, expressions: Mapping[str, Expression], states: Mapping[str, State], partition: pd.DataFrame
) -> _Findings:
    """Make one pass over a partition. Of nested transforms, only the innermost unfinished ones can learn."""
    table, counts = _common_rows(rule, partition)
    if not counts.nobs:
        return _Findings(counts)
    found = _Findings(counts, {name: values.dtype for name, values in table.columns.items()})
    for key, expression in expressions.items():
        state, own = states[key], table.only(expression.columns)
        waiting = [step for step in expression.steps if step.transform and step.variable not in state]
        for step in waiting:
            if step.depth == min(other.depth for other in waiting):
                with expression.explaining(own):
                    found.transforms[key, step.variable] = expression.learn_transform(
                        step, own, state, whole=False
                    )
        if not waiting:
            found.summaries[key] = _summarise_partition(expression, own, state)
    return found


def _summarise_partition(expression: Expression, table: Table, state: State) -> FactorSummary:
    """Summarise an expression on one partition, refusing it if its values depend on which rows are there."""
    if expression.summarises(table, state):
        raise not_rowwise(expression.code, _ACROSS_PARTITIONS)
    try:
        summary, values = summarise(expression, table, state)
    except AicextError as error:
        if not expression.may_mix_rows:
            raise
        raise AicextError(
            f"{error} It saw one partition alone: if it needs other rows, use center(x) or "
            "standardize(x), or compute it as a column of the data first."
        ) from error
    if expression.may_mix_rows and len(table) > 1:
        values = values if summary.width is not None else np.fromiter(summary.found, dtype=object)[values]
        for half in (slice(len(table) // 2), slice(len(table) // 2, None)):
            if not expression.reproduces(table.take(half), state, values[half]):
                raise not_rowwise(expression.code, _ACROSS_PARTITIONS)
    return summary


def _apply(
    rule: RowRule,
    encoder: Encoder,
    function: Callable[[Rows], T],
    merge: Callable[[T, T], T],
    partition: pd.DataFrame,
) -> tuple[int, list[T]]:
    """Return a partition's number of common rows, and its answer in a list that is empty if it has none."""
    table = _common_rows(rule, partition)[0]
    pieces = map(table.take, encoder.row_blocks(len(table)))
    answers = (function(Rows(encoder, rule, len(piece), piece.only, {})) for piece in pieces)
    return len(table), [reduce(merge, answers)] if len(table) else []


def _merge_answers(
    merge: Callable[[T, T], T], first: tuple[int, list[T]], second: tuple[int, list[T]]
) -> tuple[int, list[T]]:
    answers = first[1] + second[1]
    return first[0] + second[0], [merge(*answers)] if len(answers) == 2 else answers
