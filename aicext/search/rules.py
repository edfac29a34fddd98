"""Which subsets of a formula's terms a search may visit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import shortest_path

from aicext._utils.types import BoolArray, IntArray
from aicext.design import Design, Term
from aicext.errors import AicextError, check_count, listing


@dataclass(frozen=True, eq=False)
class Rules:
    """Constraints on masks over the terms of a design.

    Attributes
    ----------
    keep : ndarray of bool, shape (terms,)
        In every model: the intercept, the kept terms and all that they need.
    needs : ndarray of bool, shape (terms, terms)
        ``needs[t, u]``: t may appear only with u. Transitive, with a false diagonal.
        Terms may need each other.
    excludes : ndarray of bool, shape (terms, terms)
        ``excludes[t, u]``: they may not appear together, be it through what they need. Symmetric;
        true on the diagonal for a term that can never appear.
    counted : ndarray of bool, shape (terms,)
        The terms that `min_terms` and `max_terms` count: all but the intercept.
    written : ndarray of int
        The terms in the order in which the formula names them, which breaks ties.
    """

    keep: BoolArray
    needs: BoolArray
    excludes: BoolArray
    counted: BoolArray
    min_terms: int
    max_terms: int
    written: IntArray

    @classmethod
    def parse(
        cls,
        design: Design,
        keep: str | Iterable[str] | None = None,
        exclusive: Iterable[Iterable[str]] | None = None,
        requires: Mapping[str, str | Iterable[str]] | None = None,
        min_terms: int | None = None,
        max_terms: int | None = None,
        correlated: BoolArray | None = None,
    ) -> Rules:
        """Read a search's keywords, and add marginality within the formula.

        `correlated` marks the pairs of terms that ``max_correlation=`` keeps apart.
        """
        counted = np.array([bool(term.factors) for term in design.terms], dtype=bool)
        needs = _margins(design.terms)
        if requires is not None:
            needs = _with_requirements(needs, design, requires)
        kept = ~counted | mask_of(design, keep)
        for keyword, value in (("min_terms", min_terms), ("max_terms", max_terms)):
            if value is not None:
                check_count(keyword, value, least=0)
        total = int(counted.sum())
        rules = cls(
            keep=kept | needs[kept].any(axis=0),
            needs=needs,
            excludes=_exclusions(needs, design, () if exclusive is None else exclusive),
            counted=counted,
            min_terms=int(min_terms or 0),
            max_terms=total if max_terms is None else min(int(max_terms), total),
            written=np.array(design.written, dtype=np.intp),
        )
        rules._check_satisfiable(design.terms, "exclusive=")
        if correlated is not None:
            # An interaction is often correlated with its margins, and could then be in no model at all.
            apart = correlated & ~needs & ~needs.T
            through_needs = reached(rules.closure, reached(rules.closure, apart).T)
            rules = replace(rules, excludes=rules.excludes | through_needs)
            rules._check_satisfiable(design.terms, "max_correlation=")
        return rules

    def _check_satisfiable(self, terms: tuple[Term, ...], excluding_rule: str) -> None:
        clashing = np.flatnonzero(self.keep & self.excludes[self.keep].any(axis=0))
        if clashing.size:
            names = listing(terms[term].name for term in clashing)
            raise AicextError(
                f"keep= asks for {names}, which {excluding_rule} forbids. Drop one of the rules."
            )
        if (kept := int(self.size(self.keep))) > self.max_terms:
            raise AicextError(
                f"keep= asks for {kept} terms, counting those they need, but max_terms={self.max_terms}."
            )
        if self.min_terms > self.max_terms:
            raise AicextError(
                f"min_terms={self.min_terms}, but no model may have more than {self.max_terms} terms."
            )

    @cached_property
    def closure(self) -> BoolArray:
        """Row t holds t with all that it needs."""
        return self.needs | np.eye(self.keep.size, dtype=bool)

    @cached_property
    def free(self) -> BoolArray:
        """The terms that some models hold and others do not."""
        return np.asarray(~self.keep & ~self.excludes.diagonal() & ~self.excludes[self.keep].any(axis=0))

    def split(self, term: int) -> list[Rules]:
        """Return rules for the subsets with a free term, if any has room for it, and for those without."""
        holding = replace(self, keep=self.keep | self.closure[term])
        lacking = replace(self, excludes=self.excludes | np.diag(self.closure[:, term]))
        return [holding, lacking] if self.size(holding.keep) <= self.max_terms else [lacking]

    def in_order(self, mask: BoolArray) -> IntArray:
        """Return the terms of a mask in formula order."""
        return self.written[mask[self.written]]

    def size(self, masks: BoolArray) -> IntArray:
        """Count the terms of each mask, the intercept aside."""
        return np.asarray(np.count_nonzero(masks & self.counted, axis=-1))

    def clashes(self, masks: BoolArray) -> IntArray:
        """Count the terms of each mask that exclude another of its terms."""
        return np.asarray(np.count_nonzero(reached(masks, self.excludes) & masks, axis=-1))

    def closed(self, masks: BoolArray) -> BoolArray:
        """Tell which masks hold the kept terms and all that their own terms need."""
        return np.asarray(~((reached(masks, self.needs) | self.keep) & ~masks).any(axis=-1))

    def allows(self, masks: BoolArray) -> BoolArray:
        """Tell which masks obey every rule."""
        size = self.size(masks)
        fits = (self.min_terms <= size) & (size <= self.max_terms)
        return np.asarray(self.closed(masks) & (self.clashes(masks) == 0) & fits)


def formula_order(masks: BoolArray) -> IntArray:
    """Order subsets so that, of two, the one without the last term on which they differ comes first."""
    return np.lexsort(np.packbits(masks, axis=1, bitorder="little").T)


def reached(masks: BoolArray, relation: BoolArray) -> BoolArray:
    """Return the terms that `relation` links to from any term of each mask."""
    linked = relation.any(axis=1)
    return np.asarray(masks[..., linked].astype(np.float32) @ relation[linked].astype(np.float32) > 0)


def mask_of(design: Design, names: str | Iterable[str] | None) -> BoolArray:
    """Return the mask of one or several terms named by the user."""
    mask = np.zeros(len(design.terms), dtype=bool)
    if names is not None:
        for name in names if np.iterable(names) and not isinstance(names, str) else [names]:
            mask[design.parse_term(name)] = True
    return mask


def _margins(terms: tuple[Term, ...]) -> BoolArray:
    """Return `needs` by marginality: an interaction needs each term of the formula that it contains."""
    needs = np.zeros((len(terms), len(terms)), dtype=bool)
    for row, term in enumerate(terms):
        if len(term.factors) > 1:
            needs[row] = [other.is_margin_of(term) for other in terms]
    return needs


def _with_requirements(
    needs: BoolArray, design: Design, requires: Mapping[str, str | Iterable[str]]
) -> BoolArray:
    if not isinstance(requires, Mapping):
        raise AicextError("requires= maps a term to those it needs, as in requires={'I(x**2)': 'x'}.")
    direct = needs.copy()
    for name, needed in requires.items():
        direct[design.parse_term(name)] |= mask_of(design, needed)
    # A term needs whatever a chain of requirements leads to.
    steps = shortest_path(direct, unweighted=True)
    return np.asarray(np.isfinite(steps) & (steps > 0))


def _exclusions(needs: BoolArray, design: Design, exclusive: Iterable[Iterable[str]]) -> BoolArray:
    excludes = np.zeros_like(needs)
    holds = needs | np.eye(len(needs), dtype=bool)
    for group in exclusive:
        members = np.flatnonzero(mask_of(design, () if isinstance(group, str) else group))
        if members.size < 2:
            raise AicextError(
                f"exclusive= takes groups of two or more terms, as in exclusive=[('a', 'b')], not {group!r}."
            )
        for first, second in combinations(members, 2):
            excludes[np.ix_(holds[:, first], holds[:, second])] = True
    return excludes | excludes.T
