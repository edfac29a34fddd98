"""Rows that stay in the partitions of a Dask DataFrame. Only summaries of them travel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from aicext.design._compat import Portable
from aicext.design.factors.expressions import Expression, State
from aicext.design.factors.factor import Factor, FactorSummary, agrees, not_rowwise, survey
from aicext.design.factors.stateful import TransformState
from aicext.design.frames.table import Header, Table, clean, unwrap
from aicext.design.rows.block import Encoder, RowCounts, RowRule, Rows
from aicext.errors import AicextError

T = TypeVar("T")

_MERGED_AT_ONCE = 8
_ACROSS_PARTITIONS = "across the partitions of a Dask frame"


@dataclass(eq=False)
class _Findings(Portable):
    """What one pass learns: surveys of the expressions that are ready, and lessons for the others."""

    census: RowCounts
    types: dict[str, Any] = field(default_factory=dict)
    surveys: dict[str, FactorSummary] = field(default_factory=dict)
    lessons: dict[tuple[str, str], TransformState] = field(default_factory=dict)

    def merge(self, other: _Findings) -> _Findings:
        return _Findings(
            self.census.merge(other.census),
            other.types | self.types,
            _merge_each(self.surveys, other.surveys),
            _merge_each(self.lessons, other.lessons),
        )


def _merge_each(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return (
        {key: value.merge(second[key]) for key, value in first.items()}
        if first and second
        else first or second
    )


class PartitionedRows:
    """The common rows of a Dask DataFrame. Each partition finds its own, so that needs no pass."""

    def __init__(self, frame: Any, rule: RowRule) -> None:
        header = Header(frame.columns)
        self.frame, self.rule = frame.copy(), rule
        self._labels = [header.label(name) for name in rule.columns]
        self.census: RowCounts

    def learn(self, expressions: Mapping[str, Expression]) -> dict[str, Factor]:
        """Learn all factors in one pass, plus one for each depth of stateful transforms."""
        states: dict[str, dict[str, Any]] = {key: {} for key in expressions}
        factors: dict[str, Factor] = {}
        while pending := {key: expression for key, expression in expressions.items() if key not in factors}:
            found = self._gather(partial(_examine, self.rule, pending, states), _Findings.merge)
            self.census = found.census
            self.census.check()
            for (key, variable), lesson in found.lessons.items():
                with expressions[key].explaining():
                    states[key][variable] = lesson.finish()
            for key, seen in found.surveys.items():
                known = seen.witnesses
                if known is not None and not agrees(expressions[key], states[key], known.table, known.values):
                    raise not_rowwise(seen.name, _ACROSS_PARTITIONS)
                factors[key] = Factor(expressions[key], states[key], seen, found.types, self.census.nobs)
        return factors

    def reduce(self, encoder: Encoder, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows where it lies, and merge the answers in order."""
        count, answers = self._gather(
            partial(_apply, self.rule, encoder, function, merge), partial(_merge_answers, merge)
        )
        if count != self.census.nobs:
            raise AicextError(
                f"The Dask frame had {self.census.nobs:,} usable rows and now has {count:,}. "
                "Its source must not change: call .persist() on it, or write it to files first."
            )
        answer: T = answers[0]
        return answer

    def _gather(self, task: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        import dask

        # As a value of its own, the task goes to each worker once.
        shared = dask.delayed(_Task(task), traverse=False)
        parts = [dask.delayed(_Task.run)(shared, part) for part in self.frame[self._labels].to_delayed()]
        combine = dask.delayed(_Task(partial(reduce, merge)), traverse=False)
        while len(parts) > 1:
            starts = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [dask.delayed(_Task.run)(combine, parts[at : at + _MERGED_AT_ONCE]) for at in starts]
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
    keep, census = rule.apply(raw, partition.index)
    rows = slice(None) if census.nobs == census.total else keep
    return Table(partition.index[rows], {name: clean(values[rows]) for name, values in raw.items()}), census


def _examine(
    rule: RowRule, expressions: Mapping[str, Expression], states: Mapping[str, State], partition: pd.DataFrame
) -> _Findings:
    table, census = _common_rows(rule, partition)
    if not census.nobs:
        return _Findings(census)
    found = _Findings(census, {name: values.dtype for name, values in table.columns.items()})
    for key, expression in expressions.items():
        state, own = states[key], _only(table, expression.columns)
        waiting = [step for step in expression.steps if step.transform and step.variable not in state]
        for step in waiting:
            if step.depth == min(other.depth for other in waiting):
                with expression.explaining(own):
                    found.lessons[key, step.variable] = expression.study(step, own, state, whole=False)
        if not waiting:
            found.surveys[key] = _survey_partition(expression, own, state)
    return found


def _survey_partition(expression: Expression, table: Table, state: State) -> FactorSummary:
    if expression.summarises(table, state):
        raise not_rowwise(expression.code, _ACROSS_PARTITIONS)
    try:
        seen, values = survey(expression, table, state)
    except AicextError as error:
        if not expression.opaque:
            raise
        raise AicextError(
            f"{error} It saw one partition alone: if it needs other rows, use center(x) or "
            "standardize(x), or compute it as a column of the data first."
        ) from error
    if expression.opaque and len(table) > 1:
        values = values if seen.width is not None else np.fromiter(seen.found, dtype=object)[values]
        for half in (slice(len(table) // 2), slice(len(table) // 2, None)):
            if not agrees(expression, state, table.take(half), values[half]):
                raise not_rowwise(expression.code, _ACROSS_PARTITIONS)
    return seen


def _only(table: Table, names: Iterable[str]) -> Table:
    return Table(table.index, {name: table.columns[name] for name in names})


def _apply(
    rule: RowRule,
    encoder: Encoder,
    function: Callable[[Rows], T],
    merge: Callable[[T, T], T],
    partition: pd.DataFrame,
) -> tuple[int, list[T]]:
    """Return a partition's number of common rows, and its answer in a list that is empty if it has none."""
    table, step = _common_rows(rule, partition)[0], encoder.rows_per_block
    blocks = (table.take(slice(start, start + step)) for start in range(0, len(table), step))
    answers = (function(Rows(encoder, rule, len(block), partial(_only, block), {})) for block in blocks)
    return len(table), [reduce(merge, answers)] if len(table) else []


def _merge_answers(
    merge: Callable[[T, T], T], first: tuple[int, list[T]], second: tuple[int, list[T]]
) -> tuple[int, list[T]]:
    answers = first[1] + second[1]
    return first[0] + second[0], [merge(*answers)] if len(answers) == 2 else answers
