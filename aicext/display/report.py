"""A statsmodels summary in which every name stays text, in a terminal, in HTML and in LaTeX."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest

import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

WIDTH = 100
_GAP = "  "
_NARROWEST_TEXT = 16
# How many characters fill the line of a plain LaTeX article, in the small type that is used.
_LATEX_WIDTH = 88

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # Braces keep these from being read as options of the line break before them, or as ligatures.
    **{character: "{" + character + "}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "−": r"\ensuremath{-}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "≈": r"\ensuremath{\approx}",
    "Δ": r"\ensuremath{\Delta}",
    "χ": r"\ensuremath{\chi}",
    "\n": " ",
}


class Report(Summary):  # type: ignore[misc]
    """A title, some facts, one table and notes.

    Parameters
    ----------
    title : str
    facts : mapping of str to str
    table : DataFrame, or mapping from a heading to its column
        The cells, as text. An index is not shown.
    notes : sequence of str
    text_columns : collection of str
        The columns that are set flush left and may wrap. The others hold numbers.
    """

    extra_txt = None

    def __init__(
        self,
        title: str,
        facts: Mapping[str, str],
        table: pd.DataFrame | Mapping[str, Iterable[object]],
        notes: Sequence[str] = (),
        text_columns: Collection[str] = (),
    ) -> None:
        self._title, self._facts, self._notes = title, dict(facts), list(notes)
        self._header = [str(name) for name in table]
        columns = [map(str, column) for _, column in table.items()]
        self._rows = [list(row) for row in zip(*columns, strict=True)]
        self._is_text = [name in text_columns for name in table]

    @cached_property
    def tables(self) -> list[SimpleTable]:
        """The facts and the table as statsmodels holds them. They are slow to build, and seldom wanted."""
        facts = [list(fact) for fact in self._facts.items()]
        tables = [SimpleTable(facts, title=self._title)] if facts else []
        return [*tables, SimpleTable(self._rows, headers=self._header)] if self._rows else tables

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add notes below the table."""
        self._notes += etext

    def _widths(self, total: int) -> list[int]:
        """Give numbers the room that they need, and narrow the widest text until the table fits."""
        widths = [max(map(len, column)) for column in zip(self._header, *self._rows, strict=True)]
        room = total - len(_GAP) * (len(widths) - 1)
        for cap in range(min(max(widths, default=0), total), _NARROWEST_TEXT - 1, -1):
            widths = [
                min(width, cap) if text else width for width, text in zip(widths, self._is_text, strict=True)
            ]
            if sum(widths) <= room:
                break
        return widths

    def as_text(self) -> str:
        """Return the summary as plain text of at most 100 columns."""
        widths = self._widths(WIDTH)
        header, *rows = (self._text_row(row, widths) for row in (self._header, *self._rows))
        indent = max(map(len, self._facts), default=0) + 2
        facts = [
            line
            for name, value in self._facts.items()
            for line in _wrap(value, WIDTH, f"{name}:".ljust(indent))
        ]
        body = [line for row in rows for line in row]
        width = max(len(line) for line in (*facts, *header, *body, self._title[:WIDTH]))
        lines = [*_wrap(self._title, WIDTH), "=" * width, *facts]
        lines += ["-" * width] if facts and header else []
        lines += [*header, "-" * width, *body, "=" * width] if header else ["=" * width]
        return "\n".join(lines + [line for note in self._notes for line in _wrap(note, WIDTH, hang=2)])

    def _text_row(self, row: Sequence[str], widths: Sequence[int]) -> list[str]:
        """Return the lines of one row, which are several if a cell wraps."""
        cells = [
            [line.ljust(width) for line in _wrap(cell, width, hang=2)] if text else [cell.rjust(width)]
            for cell, width, text in zip(row, widths, self._is_text, strict=True)
        ]
        return [
            _GAP.join(piece.ljust(width) for piece, width in zip(line, widths, strict=True)).rstrip()
            for line in zip_longest(*cells, fillvalue="")
        ]

    def as_html(self) -> str:
        """Return the summary as HTML."""
        facts = [_html_row([name, value], [True, True], ["th", "td"]) for name, value in self._facts.items()]
        count = len(self._header)
        lines = [
            # Without these classes a notebook typesets whatever stands between two dollar signs.
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p><strong>{html.escape(self._title)}</strong></p>",
            *(['<table class="simpletable">', *facts, "</table>"] if facts else []),
            '<table class="simpletable">',
            f"<thead>{_html_row(self._header, self._is_text, ['th'] * count)}</thead>",
            "<tbody>",
            *(_html_row(row, self._is_text, ["td"] * count) for row in self._rows),
            "</tbody></table>",
            *(f"<p>{html.escape(note)}</p>" for note in self._notes),
            "</div>",
        ]
        return "\n".join(lines)

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs no package."""
        indent = max(map(len, self._facts), default=0) + 4
        facts = [
            rf"{_latex(name)} & {_latex_text(value, _LATEX_WIDTH - indent)} \\"
            for name, value in self._facts.items()
        ]
        widths = self._widths(_LATEX_WIDTH)
        header, *rows = (self._latex_row(row, widths) for row in (self._header, *self._rows))
        alignment = "".join("l" if text else "r" for text in self._is_text)
        lines = [
            r"\begin{flushleft}\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\textbf{{{_latex(self._title)}}}\par\smallskip",
            *([r"\begin{tabular}{@{}ll@{}}", *facts, r"\end{tabular}\par\smallskip"] if facts else []),
            rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}\par\smallskip",
            *(rf"{_latex(note)}\par" for note in self._notes),
            r"\end{flushleft}",
        ]
        return "\n".join(lines)

    def _latex_row(self, row: Sequence[str], widths: Sequence[int]) -> str:
        cells = (
            _latex_text(cell, width) if text else _latex(cell).replace("-", r"\ensuremath{-}")
            for cell, width, text in zip(row, widths, self._is_text, strict=True)
        )
        return " & ".join(cells) + r" \\"


def _wrap(text: str, width: int, first: str = "", hang: int = 0) -> list[str]:
    """Break `text` into lines, the first after the prefix `first` and the others indented `hang` further."""
    if text.isprintable() and len(first + text) <= width:
        return [first + text.rstrip()]  # Most cells fit, and textwrap is slow.
    rest = " " * (len(first) + hang)
    lines = textwrap.wrap(
        text, max(width, 1), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return lines or [first]


def _html_row(cells: Sequence[str], is_text: Sequence[bool], tags: Sequence[str]) -> str:
    pieces = (
        f'<{tag} style="text-align:{"left" if text else "right"}">{html.escape(cell)}</{tag}>'
        for cell, text, tag in zip(cells, is_text, tags, strict=True)
    )
    return f"<tr>{''.join(pieces)}</tr>"


def _latex(text: str) -> str:
    """Escape what LaTeX would read as a command, and keep two hyphens from becoming a dash."""
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))


def _latex_text(text: str, width: int) -> str:
    """Set all but short text in a box as wide as its column, since letters differ in width."""
    if len(text) <= min(width, _NARROWEST_TEXT):
        return _latex(text)
    # LaTeX finds no break in a long name, so each gets some.
    words = (
        r"\allowbreak{}".join(map(_latex, textwrap.wrap(word, width * 3 // 4 + 1))) for word in text.split()
    )
    return rf"\parbox[t]{{{width / _LATEX_WIDTH:.2f}\linewidth}}{{\raggedright {' '.join(words)}\strut}}"
