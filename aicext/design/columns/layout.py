"""The terms, blocks and columns of all candidates, and the ways from one to another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aicext._utils.linalg import unique_rows
from aicext._utils.types import BoolArray
from aicext.design.columns.coding import Coder, Coding, Spanned, code_term
from aicext.design.factors.factor import Factor
from aicext.design.text.parsing import Product, parse_right
from aicext.design.values import INTERCEPT, Block, Term, check_width
from aicext.errors import AicextError, listing, suggestion

_TERMS_PER_TABLE = 10


@dataclass(frozen=True)
class _Variation:
    """A term whose coding depends on `rivals`: sets of terms, any of which spans the same part of it."""

    term: int
    certain: Spanned
    rivals: dict[Spanned, list[int]]


class Layout:
    """Numbers the terms, blocks and columns of several right sides, sharing all that they have in common.

    Terms come in the order of their blocks, so while each has one coding, block i belongs to term i.
    `written` lists them in the order in which the formulas name them.
    """

    def __init__(
        self, sides: Sequence[Sequence[Product]], factors: Mapping[str, Factor], search: bool
    ) -> None:
        self._factors = factors
        self._coder = coder = Coder(factors)
        coded = {side: list(coder.formula(side)) for side in dict.fromkeys(map(tuple, sides))}
        by_term: dict[frozenset[str], dict[object, Coding]] = {}
        for coding in dict.fromkeys(coding for codings in coded.values() for coding in codings):
            by_term.setdefault(frozenset(coding.product), {}).setdefault(coding.key, coding)
        by_term = dict(sorted(by_term.items(), key=lambda item: bool(item[0])))
        self._term_of = {term: place for place, term in enumerate(by_term)}
        self._products = [next(iter(codings.values())).product for codings in by_term.values()]
        self.terms = tuple(_term(product, factors) for product in self._products)
        named = dict.fromkeys(product for side in coded for product in side)
        self.written = tuple(dict.fromkeys(self._term_of[frozenset(p)] for p in sorted(named, key=bool)))
        self._variations = list(self._find_variations())
        for variation in self._variations if search else ():
            for coding in self._reachable(variation):
                by_term[frozenset(coding.product)].setdefault(coding.key, coding)
        self.codings = tuple(coding for codings in by_term.values() for coding in codings.values())
        self._block_of = {(frozenset(c.product), c.key): place for place, c in enumerate(self.codings)}
        self._known: dict[Coding, int] = {}
        self.blocks = tuple(self._number_columns(factors))
        self.column_names = tuple(name for coding in self.codings for name in coding.names(factors))
        self.listed = [tuple(map(self._block, coded[tuple(side)])) for side in sides]

    def _number_columns(self, factors: Mapping[str, Factor]) -> Iterable[Block]:
        start = 0
        for coding in self.codings:
            stop = start + coding.width(factors)
            check_width(stop, "The design")
            yield Block(self._term_of[frozenset(coding.product)], range(start, stop))
            start = stop

    def _find_variations(self) -> Iterable[_Variation]:
        for group in self._coder.groups(self._products[term] for term in self.written):
            for place, product in enumerate(group):
                certain, rivals = self._coder.influences(product, group[:place])
                if rivals:
                    numbered = {
                        added: [self.term(other) for other in others] for added, others in rivals.items()
                    }
                    yield _Variation(self.term(product), certain, numbered)

    def _reachable(self, variation: _Variation) -> list[Coding]:
        reached = {variation.certain: None}
        for added in variation.rivals:
            reached |= dict.fromkeys([spanned | added for spanned in reached])
            check_width(len(reached), f"Coding {self.terms[variation.term].name!r} in every subset")
        return [self._coding(variation.term, spanned) for spanned in reached]

    def _coding(self, term: int, spanned: Spanned) -> Coding:
        product = self._products[term]
        return code_term(product, self._coder.parts(product)[0], spanned)

    def _block(self, coding: Coding) -> int:
        if coding not in self._known:
            key = frozenset(coding.product), coding.key
            if key not in self._block_of:
                raise AicextError(
                    f"No formula of this design codes {':'.join(coding.product)!r} in that way."
                )
            self._known[coding] = self._block_of[key]
        return self._known[coding]

    def term(self, product: Product) -> int:
        """Return a term's number; KeyError if there is no such term."""
        return self._term_of[frozenset(product)]

    def find(self, text: str) -> int:
        """Return the number of the term that `text` names. A column's own name needs no quoting."""
        names = [term.name for term in self.terms]
        if text in names:
            return names.index(text)
        if not isinstance(text, str):
            raise AicextError(f"A term must be text such as 'x' or 'a:b', not {text!r}.")
        for place, term in enumerate(self.terms):
            factors = [self._factors[key].expression for key in term.factors]
            if len(factors) == 1 and factors[0].is_column and factors[0].columns == (text,):
                return place
        side = parse_right(text, tuple)
        wanted = [frozenset(product) for product in ((),) * bool(side.intercept) + side.terms]
        for place, term in enumerate(self.terms):
            if wanted == [term.factors]:
                return place
        hint = suggestion(text, names)
        raise AicextError(f"{text!r} is not a term of the formula.{hint} The terms are {listing(names, 12)}.")

    def code(self, term_masks: BoolArray) -> BoolArray:
        """Return the blocks of each subset of terms that respects marginality."""
        if not self._variations and len(self.blocks) == len(self.terms):
            return term_masks
        owners = [block.term for block in self.blocks]
        masks = np.zeros((len(term_masks), len(self.blocks)), dtype=bool)
        masks[:, np.searchsorted(owners, range(len(self.terms)))] = term_masks
        for variation in self._variations:
            rows = np.flatnonzero(term_masks[:, variation.term])
            present = [term_masks[:, terms][rows].any(axis=1) for terms in variation.rivals.values()]
            patterns, pattern_of_row = unique_rows(np.column_stack(present))
            added = np.array(list(variation.rivals), dtype=object)
            blocks = [
                self._block(self._coding(variation.term, variation.certain.union(*added[p])))
                for p in patterns
            ]
            masks[rows, owners.index(variation.term)] = False
            masks[rows, np.array(blocks, dtype=np.intp)[pattern_of_row]] = True
        return masks

    def term_masks(self, block_masks: BoolArray) -> BoolArray:
        """Return the terms behind blocks, along the last axis."""
        if len(self.blocks) == len(self.terms):
            return block_masks
        starts = np.searchsorted([block.term for block in self.blocks], range(len(self.terms)))
        return np.logical_or.reduceat(block_masks, starts, axis=-1)

    def in_patsy_order(self, mask: BoolArray) -> tuple[int, ...]:
        """Return the blocks of one candidate in the order that its written formula gives them."""
        block_of = {self.blocks[block].term: int(block) for block in np.flatnonzero(mask)}
        groups = self._coder.groups(self._products[term] for term in self.written if term in block_of)
        return tuple(block_of[self.term(product)] for group in groups for product in group)

    def write(self, left: str, term_masks: BoolArray) -> list[str]:
        """Write a formula for each subset of terms.

        The text of a few terms at a time is looked up in a table of all their subsets, so that the work
        per formula is a concatenation or two.
        """
        count = len(term_masks)
        has_intercept = self.terms[:1] == (INTERCEPT,)
        terms = self.written[has_intercept:]
        started = ~term_masks[:, 0] if has_intercept else np.ones(count, dtype=bool)
        texts = np.array([f"{left} ~ ", f"{left} ~ 0"], dtype=object)[started.astype(np.intp)]
        step = max(1, min(_TERMS_PER_TABLE, count.bit_length()))
        for start in range(0, len(terms), step):
            table, entry = [""], np.zeros(count, dtype=np.uint16)
            for bit, term in enumerate(terms[start : start + step]):
                table += [f"{text} + {self.terms[term].name}" for text in table]
                entry |= term_masks[:, term].astype(np.uint16) << bit
            first = [text.removeprefix(" + ") for text in table]
            texts += np.array([first, table], dtype=object)[started.astype(np.intp), entry]
            started |= entry > 0
        texts[~started] = f"{left} ~ 1"
        return list(texts)


def _term(product: Product, factors: Mapping[str, Factor]) -> Term:
    return Term(":".join(factors[key].name for key in product), frozenset(product)) if product else INTERCEPT
