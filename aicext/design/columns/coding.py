"""Which columns a term gets, which in patsy depends on the terms before it.

patsy groups terms by their numeric factors. Within a group, a term brings in each subset of its
categorical factors that no earlier term has spanned. So its coding is a function of the spanned
subsets alone, and few sets of them can occur.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import patsy
from patsy.redundancy import pick_contrasts_for_term

from aicext._utils.types import FloatArray
from aicext.design.factors.factor import Factor
from aicext.design.frames.table import Values
from aicext.design.text.parsing import Product
from aicext.design.values import check_width

Spanned = frozenset[frozenset[str]]
Subterm = tuple[tuple[str, bool | None], ...]
"""Factors, each with None if numeric, or else whether it is coded with a column for every level."""


@dataclass(frozen=True)
class Coding:
    """One term's columns, as products of numeric factors and contrasts."""

    product: Product
    subterms: tuple[Subterm, ...]

    @property
    def key(self) -> frozenset[frozenset[tuple[str, bool | None]]]:
        """What is equal between codings that give the same columns in any order."""
        return frozenset(map(frozenset, self.subterms))

    def width(self, factors: Mapping[str, Factor]) -> int:
        """Count the columns."""
        return sum(subterm_width(subterm, factors) for subterm in self.subterms)

    def names(self, factors: Mapping[str, Factor]) -> Iterator[str]:
        """Yield the names of the columns. As in R, the first factor varies fastest."""
        for subterm in self.subterms:
            pieces = [_names(factors[key], full) for key, full in reversed(subterm)]
            yield from (":".join(reversed(names)) or "Intercept" for names in itertools.product(*pieces))

    def fill(self, out: FloatArray, factors: Mapping[str, Factor], values: Mapping[str, Values]) -> None:
        """Write the columns into `out`, given the encoded values of the factors."""
        start = 0
        for subterm in self.subterms:
            # Transposed, so that each column is contiguous.
            parts = [
                values[key].reshape(len(out), -1).T
                if full is None
                else factors[key].contrast(full).matrix.T.take(values[key], axis=1)
                for key, full in subterm
            ]
            product = parts[0] if parts else np.ones((1, 1))
            for part in parts[1:]:
                product = (part[:, None] * product).reshape(-1, len(out))
            out[:, start : start + len(product)] = product.T
            start += len(product)


def subterm_width(subterm: Subterm, factors: Mapping[str, Factor]) -> int:
    """Count the columns of one product of numeric factors and contrasts."""
    return math.prod(
        factors[key].width if full is None else len(factors[key].contrast(full).column_suffixes)
        for key, full in subterm
    )


def _names(factor: Factor, full: bool | None) -> list[str]:
    if full is not None:
        return [factor.name + suffix for suffix in factor.contrast(full).column_suffixes]
    return [factor.name] if factor.width == 1 else [f"{factor.name}[{at}]" for at in range(factor.width)]


class Coder:
    """Codes terms, given which factors are categorical."""

    def __init__(self, factors: Mapping[str, Factor]) -> None:
        self._factors = factors
        self._numeric = frozenset(key for key, factor in factors.items() if factor.levels is None)
        self._parts: dict[Product, tuple[frozenset[str], Spanned]] = {}

    def parts(self, product: Product) -> tuple[frozenset[str], Spanned]:
        """Return a term's numeric factors, and all subsets of its categorical ones."""
        if product not in self._parts:
            cells = math.prod(
                max(self._factors[key].width, 1 if key in self._numeric else 2) for key in product
            )
            check_width(cells, f"The term {':'.join(product)!r}")
            categorical = [key for key in product if key not in self._numeric]
            sizes = range(len(categorical) + 1)
            subsets = frozenset(
                frozenset(c) for size in sizes for c in itertools.combinations(categorical, size)
            )
            self._parts[product] = self._numeric.intersection(product), subsets
        return self._parts[product]

    def groups(self, products: Iterable[Product]) -> list[list[Product]]:
        """Group and order the terms of one formula as patsy does."""
        groups: dict[frozenset[str], list[Product]] = {frozenset(): []}
        for product in products:
            groups.setdefault(self.parts(product)[0], []).append(product)
        return [sorted(group, key=len) for group in groups.values()]

    def formula(self, products: Iterable[Product]) -> Iterator[Coding]:
        """Yield the codings of one formula's terms, in patsy's order."""
        for group in self.groups(products):
            spanned: set[frozenset[str]] = set()
            for product in group:
                numeric, subsets = self.parts(product)
                yield code_term(product, numeric, subsets & spanned)
                spanned |= subsets

    def influences(
        self, product: Product, earlier: Sequence[Product]
    ) -> tuple[Spanned, dict[Spanned, list[Product]]]:
        """Return what a term's margins span of it, and what each other earlier term would add."""
        subsets, factors = self.parts(product)[1], set(product)
        margins = (self.parts(other)[1] for other in earlier if factors.issuperset(other))
        certain: Spanned = frozenset().union(*margins)
        rivals: dict[Spanned, list[Product]] = {}
        for other in earlier if len(certain) < len(subsets) - 1 else ():
            if added := (self.parts(other)[1] & subsets) - certain:
                rivals.setdefault(added, []).append(other)
        return certain, rivals


@lru_cache(maxsize=4096)
def code_term(product: Product, numeric: frozenset[str], spanned: Spanned) -> Coding:
    """Code a term, given which subsets of its categorical factors earlier terms have spanned."""
    used: set[object] = set()
    for subset in spanned:
        pick_contrasts_for_term(patsy.Term(subset), numeric, used)
    subterms = tuple(
        tuple((key, contrasts.get(key)) for key in product if key in numeric or key in contrasts)
        for contrasts in pick_contrasts_for_term(patsy.Term(product), numeric, used)
    )
    return Coding(product, subterms)
