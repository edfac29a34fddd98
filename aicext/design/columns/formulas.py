"""Formulas as sets of blocks, and the way back from a set of blocks to a formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from aicext._utils.types import BoolArray, IntArray
from aicext.design.columns.layout import TermLayout
from aicext.design.factors.factor import Factor
from aicext.design.factors.reading import ParsedFormula
from aicext.design.text.fixed_parts import read_left, split_fixed_parts
from aicext.design.text.parsing import has_left_side, parse_right, split_formula
from aicext.design.text.second_parts import in_part, part_of, untagged
from aicext.design.values import FixedPart, Formula, Response
from aicext.errors import AicextError


class FormulaSet(TermLayout):
    """The formulas that the user listed, with their responses, on one layout of terms.

    Attributes
    ----------
    responses : tuple of Response
    formulas : tuple of Formula
        In the order given.
    """

    def __init__(self, parsed: Sequence[ParsedFormula], factors: Mapping[str, Factor], search: bool) -> None:
        distinct = list(dict.fromkeys((each.left, each.parts) for each in parsed))
        self._lefts = [left for left, _ in distinct]
        self.responses = tuple(_response(left, parts, factors) for left, parts in distinct)
        super().__init__([each.right for each in parsed], factors, search)
        numbers = [distinct.index((each.left, each.parts)) for each in parsed]
        self.formulas = tuple(
            Formula(each.text or _write_out(each, self.responses[number], factors), number, blocks)
            for each, number, blocks in zip(parsed, numbers, self._blocks_of_sides, strict=True)
        )
        self._parsed = dict(zip(self.formulas, parsed, strict=True))
        # Reversed, so that of two formulas with the same blocks the first is kept.
        self._by_blocks = {(f.response, frozenset(f.blocks)): f for f in reversed(self.formulas)}

    def _listed(self, response: int, mask: BoolArray) -> Formula | None:
        return self._by_blocks.get((response, frozenset(np.flatnonzero(mask).tolist())))

    def _as_parsed(self, formula: Formula) -> ParsedFormula:
        """Return the terms of a formula, listed or not, in the order in which it names them."""
        products = {self.blocks[block].term: self._codings[block].product for block in formula.blocks}
        written = tuple(products[term] for term in self.written if term in products)
        right = self._parsed[formula].right if formula in self._parsed else written
        response = formula.response
        return ParsedFormula(formula.text, self._lefts[response], right, self.responses[response].parts)

    def mask(self, formula: Formula) -> BoolArray:
        """Mark a formula's blocks."""
        mask = np.zeros(len(self.blocks), dtype=bool)
        mask[list(formula.blocks)] = True
        return mask

    def second_part(self, formula: Formula) -> str:
        """Name a formula's second part, such as "zero"; "" if it has none."""
        parts = {self.terms[self.blocks[block].term].part for block in formula.blocks} - {""}
        if len(parts) > 1:
            raise AicextError(f"No model has both a {' and a '.join(sorted(parts))} part. Give just one.")
        return "".join(parts)

    def columns(self, formula: Formula) -> IntArray:
        """Return a formula's columns, in its own order."""
        return np.array([at for block in formula.blocks for at in self.blocks[block].columns], dtype=np.intp)

    def formula(self, response: int, mask: BoolArray) -> Formula:
        """Return the listed formula with these blocks, or else one that is written out."""
        return self._listed(response, mask) or Formula(
            self.describe(response, mask[None])[0], response, self._in_patsy_order(mask)
        )

    def describe(self, response: int, block_masks: BoolArray) -> Sequence[str]:
        """Return, for each row of `block_masks`, a formula that gives those columns."""
        texts = self._write(self.responses[response].code, self.term_masks(block_masks))
        if ending := self.responses[response].ending:
            texts = [text + ending for text in texts]
        # Formulas that order the same terms differently may code them differently.
        for row, mask in enumerate(block_masks if len(self.formulas) > 1 else ()):
            if listed := self._listed(response, mask):
                texts[row] = listed.text
        return texts

    def parse_terms(self, text: str) -> BoolArray:
        """Mark the terms of a formula or a right side, such as 'y ~ a + b' or 'a*b'. ``.`` is all of them.

        The intercept is marked if the design has one, whatever the text says.
        """
        if not isinstance(text, str):
            raise AicextError(f"A formula must be text such as 'y ~ x', not {text!r}.")
        right = text.strip().removeprefix("~")
        if has_left_side(right):
            left, right = split_formula(right)
            if read_left(left)[0] not in self._lefts:
                raise AicextError(f"The left side of {text!r} is not {self.responses[0].code!r}.")
        mask = np.array([not term.factors for term in self.terms], dtype=bool)
        everything = [coding.product for coding in self._codings if coding.product]
        for product in parse_right(split_fixed_parts(right)[0], lambda: everything).terms:
            mask[self.parse_term(in_part(part_of(product), ":".join(untagged(product))))] = True
        return mask


def _write_out(parsed: ParsedFormula, response: Response, factors: Mapping[str, Factor]) -> str:
    """Write a formula term by term."""
    with_terms = {part_of(product) for product in parsed.right if untagged(product)}
    names = [
        in_part(part_of(product), ":".join(factors[key].name for key in untagged(product)))
        for product in parsed.right
        if untagged(product) or (product and part_of(product) not in with_terms)
    ]
    right = " + ".join(names if () in parsed.right else ["0", *names]) or "1"
    return f"{response.code} ~ {right}{response.ending}"


def _response(left: Sequence[str], parts: tuple[FixedPart, ...], learnt: Mapping[str, Factor]) -> Response:
    """Describe the left side that has these factors, or refuse it."""
    factors = [learnt[key] for key in left]
    if any(part.keyword == "status" for part in parts):
        return _lifetime(factors[0], parts, learnt)
    code = " + ".join(factor.name for factor in factors)
    levels = factors[0].levels
    single = len(factors) == 1
    if not all(factor.width == 1 if factor.levels is None else single for factor in factors):
        raise AicextError(
            f"The response {code!r} must be one column, or two of numbers: successes + failures."
        )
    if all(factor.distinct == 1 for factor in factors):
        raise AicextError(
            f"The response {code!r} is constant in the rows used, so there is nothing to explain."
        )
    expression = factors[0].expression
    return Response(
        code,
        tuple(factor.name for factor in factors),
        levels,
        column=expression.columns[0] if single and len(expression.columns) == 1 else None,
        two_valued=single and factors[0].distinct == 2,
        transformed=single and levels is None and not expression.is_column,
        ordered=single and factors[0].ordered,
        parts=parts,
    )


def _lifetime(stop: Factor, parts: tuple[FixedPart, ...], learnt: Mapping[str, Factor]) -> Response:
    """Describe a left side of ``Surv``. It has no Jacobian, so its rivals must have the same times."""
    named = {part.keyword: learnt[part.factors[0]] for part in parts if not part.text}
    times = [named["entry"], stop] if "entry" in named else [stop]
    code = f"Surv({', '.join(factor.name for factor in (*times, named['status']))})"
    for factor in times:
        if factor.levels is not None or factor.width != 1:
            raise AicextError(f"In {code!r}, the time {factor.name!r} must be one column of numbers.")
    return Response(code, (stop.name,), None, None, False, False, False, parts)
