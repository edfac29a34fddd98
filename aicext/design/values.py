"""The small frozen values that describe a design."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from aicext.errors import AicextError

MAX_COLUMNS = 5_000
"""The most columns that all candidates together may have."""


@dataclass(frozen=True)
class Term:
    """A product of factors. Terms with the same factors are equal, so ``a:b`` is ``b:a``.

    `part` names the second part that it belongs to, such as "zero". It is "" for a term of the mean.
    """

    name: str = field(compare=False)
    factors: frozenset[str]
    part: str = ""

    def is_margin_of(self, other: "Term") -> bool:
        """Tell whether `other` is an interaction that contains this term."""
        return bool(self.factors) and self.factors < other.factors and self.part == other.part


INTERCEPT = Term("Intercept", frozenset())


@dataclass(frozen=True)
class Block:
    """The columns of one term in one coding. A factor with a single level may have none."""

    term: int
    columns: range


@dataclass(frozen=True)
class RandomFormula:
    """A random term: its `effects` as products of factors, and the factors of its `grouping`."""

    effects: tuple[tuple[str, ...], ...]
    grouping: tuple[str, ...]
    name: str
    correlated: bool


@dataclass(frozen=True)
class FixedPart:
    """A part of a formula that stays in every model, and reaches it as a keyword with one value per row.

    Attributes
    ----------
    keyword : str
        The model's keyword, such as "strata".
    text : str
        The summand that a written formula ends in; "" for a part of the left side.
    factors : tuple of str
        The keys of the factors that give its values.
    random : tuple of RandomFormula
        The random terms, which together make one part.
    """

    keyword: str
    text: str
    factors: tuple[str, ...]
    random: tuple[RandomFormula, ...] = ()

    @property
    def slopes(self) -> set[str]:
        """The factors that have random slopes. Unlike the others, they are predictors."""
        return {key for term in self.random for product in term.effects for key in product}


@dataclass(frozen=True)
class Response:
    """A left side, with the fixed parts of its formulas. Formulas whose parts differ have a response each.

    Attributes
    ----------
    code : str
        The left side as text.
    names : tuple of str
        One name, or two for successes and failures.
    levels : tuple or None
        For text, Boolean or categorical values, the levels that occur, in order.
    column : str or None
        The raw column that it is a function of, if there is just one.
    two_valued : bool
        Whether it is one column with exactly two distinct values.
    transformed : bool
        Whether it is one column of numbers, other than a raw column as it stands.
    ordered : bool
        Whether the user has said that the levels run from low to high.
    parts : tuple of FixedPart
    """

    code: str
    names: tuple[str, ...]
    levels: tuple[Hashable, ...] | None
    column: str | None
    two_valued: bool
    transformed: bool
    ordered: bool
    parts: tuple[FixedPart, ...] = ()

    @property
    def ending(self) -> str:
        """What the right side of each of its formulas ends in, such as " + strata(s)"."""
        return "".join(f" + {part.text}" for part in self.parts if part.text)


@dataclass(frozen=True)
class Formula:
    """A candidate: its text with any ``.`` written out, its response, and its blocks in patsy's order."""

    text: str
    response: int
    blocks: tuple[int, ...]


def check_width(count: int, what: str) -> None:
    """Refuse work that needs more than `MAX_COLUMNS` columns."""
    if count > MAX_COLUMNS:
        raise AicextError(
            f"{what} needs more than {MAX_COLUMNS:,} columns, which is the limit. "
            "Use fewer terms or interactions, or merge rare levels."
        )
