"""A statsmodels summary that prints for the analyst, and exports for the reader of a paper."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from aicext.display.labels import Labels, checked, relabelled
from aicext.display.layout import Layout

# What a paper calls the things that statsmodels' headings and the columns of a DataFrame abbreviate.
_HEADINGS = {
    "coef": "Estimate",
    "std err": "SE",
    "adjusted": "Adjusted SE",
    "P>|z|": "p",
    "P>|t|": "p",
    "llf": "log L",
    "delta": "Δ",
    "cum_weight": "Cum. weight",
}
# No probability is 0, however it rounds.
_PROBABILITIES = {"P>|z|", "P>|t|", "weight"}
_INTERVAL_END = re.compile(r"\[(0\.\d+)|(0\.\d+)\]")


class Advice(str):
    """A note for the analyst. A table without advice has its `plain` form instead, if it has one."""

    plain: str

    def __new__(cls, text: str, plain: str = "") -> Self:
        note = super().__new__(cls, text)
        note.plain = plain
        return note


class Report(Summary):  # type: ignore[misc]
    """A table with its facts and notes, as every ``summary()`` and `Selection.regression_table` return it.

    It prints with the row numbers and column names that code uses. `as_latex` and `as_html` are for a
    paper: ranks count from 1, headings are in words, and a small probability is "<0.001".

    Parameters
    ----------
    title : str
    facts : mapping of str to str
    table : DataFrame, or mapping from a heading to its column
        The cells, as text. An index is not shown.
    notes : sequence of str
        Shown below the table. Those that are `Advice` can be left out.
    text_columns : collection of str
        The columns that are set flush left and may wrap. The others hold numbers.
    frame : DataFrame or mapping, optional
        The numbers behind the cells; by default the cells themselves.
    ranked : bool
        Whether the first column numbers the rows from 0.
    footer : int
        How many of the last rows describe the columns as a whole. Their first cell is a heading.
    headings : mapping of str to str, optional
        What a paper calls some of the headings.
    """

    extra_txt = None

    def __init__(
        self,
        title: str,
        facts: Mapping[str, str],
        table: pd.DataFrame | Mapping[str, Iterable[object]],
        notes: Sequence[str] = (),
        text_columns: Collection[str] = (),
        *,
        frame: pd.DataFrame | Mapping[str, Any] | None = None,
        ranked: bool = False,
        footer: int = 0,
        headings: Labels = None,
    ) -> None:
        columns = [map(str, column) for _, column in table.items()]
        rows = [list(row) for row in zip(*columns, strict=True)]
        is_text = [name in text_columns for name in table]
        self._layout = Layout(title, dict(facts), list(map(str, table)), rows, is_text, list(notes), footer)
        self._ranked, self._headings = ranked, checked(headings)
        self._numbers = table if frame is None else frame

    @property
    def frame(self) -> pd.DataFrame:
        """The table as a DataFrame, with its numbers unrounded."""
        return pd.DataFrame(self._numbers, copy=True)

    @cached_property
    def tables(self) -> list[SimpleTable]:
        """The facts and the table as statsmodels holds them. They are slow to build, and seldom wanted."""
        layout = self._layout
        facts = [list(fact) for fact in layout.facts.items()]
        tables = [SimpleTable(facts, title=layout.title)] if facts else []
        return [*tables, SimpleTable(layout.rows, headers=layout.header)] if layout.rows else tables

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes below the table."""
        self._layout = replace(self._layout, notes=[*self._layout.notes, *etext])

    def as_text(self, **options: Any) -> str:
        """Return the table as it prints, in plain text. The keywords are those of `as_latex`."""
        return self._arranged(False, **options).as_text()

    def as_html(self, **options: Any) -> str:
        """Return the table as HTML for a paper. The keywords are those of `as_latex`."""
        return self._arranged(True, **options).as_html()

    def as_latex(self, **options: Any) -> str:
        """Return the table as LaTeX for a paper. It needs no package.

        Parameters
        ----------
        labels : dict, optional
            What to show for a column of the data, a term, a coefficient or a model. Labels stay text.
        headings : dict, optional
            What to show for a heading, by its printed name, as in ``{"weight": "w"}``.
        title : str, optional
            Another title, or "" for none.
        facts : bool, default True
            Whether to keep the lines above the table.
        advice : bool, default True
            Whether to keep the checks and hints below it. Notes that explain the table always stay.
        """
        return self._arranged(True, **options).as_latex()

    def _repr_html_(self) -> str:
        return self._arranged(False).as_html()

    def _arranged(
        self,
        for_paper: bool,
        *,
        labels: Labels = None,
        headings: Labels = None,
        title: str | None = None,
        facts: bool = True,
        advice: bool = True,
    ) -> Layout:
        """Return the text to show, with the user's choices applied."""
        layout, labels, headings = self._layout, checked(labels), checked(headings, "headings")
        rows = self._cells_for_paper() if for_paper else [list(row) for row in layout.rows]

        def heading(name: str) -> str:
            return headings.get(name, self._heading_for_paper(name) if for_paper else name)

        header = list(map(heading, layout.header))
        if self._ranked and for_paper:
            header[0] = headings.get("", "Rank")
        for place, row in enumerate(rows if labels or layout.footer else ()):
            if place >= len(rows) - layout.footer:
                row[:] = heading(row[0]), *(labels.get(cell, cell) for cell in row[1:])
            else:
                cells = zip(row, layout.is_text, strict=True)
                row[:] = (relabelled(cell, labels) if is_text else cell for cell, is_text in cells)
        notes = [note.plain if isinstance(note, Advice) and not advice else note for note in layout.notes]
        return replace(
            layout,
            title=layout.title if title is None else title,
            facts={name: relabelled(fact, labels) for name, fact in layout.facts.items()} if facts else {},
            header=header,
            rows=rows,
            notes=[relabelled(note, labels) if " ~ " in note else note for note in notes if note],
        )

    def _heading_for_paper(self, name: str) -> str:
        if end := _INTERVAL_END.fullmatch(name):
            return f"{100 * float(end[1] or end[2]):g}%"
        in_words = name[0].upper() + name[1:].replace("_", " ") if len(name) > 1 else name
        return self._headings.get(name, _HEADINGS.get(name, in_words))

    def _cells_for_paper(self) -> list[list[str]]:
        layout, rows = self._layout, []
        for place, printed in enumerate(layout.rows):
            in_footer = place >= len(layout.rows) - layout.footer
            row = [
                cell if is_text else _number_for_paper(cell, printed[0] if in_footer else name)
                for cell, name, is_text in zip(printed, layout.header, layout.is_text, strict=True)
            ]
            rows.append([str(place + 1), *row[1:]] if self._ranked else row)
        return rows


def _number_for_paper(cell: str, heading: str) -> str:
    if cell == "0.000" and heading in _PROBABILITIES:
        return "<0.001"
    return "—" if cell == "nan" else cell
