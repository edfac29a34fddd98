"""Which factors have so many levels that their dummies are better left out of the design.

Least squares can do without them, by centring the other columns within the levels. Such a factor is called
*absorbed*. Its term keeps its place in the formulas, but has no columns, or in a formula without an
intercept, a single column of ones.
"""

from collections.abc import Collection, Mapping, Sequence

from aicext.design.factors.factor import Factor
from aicext.design.factors.reading import ParsedFormula
from aicext.design.values import MAX_COLUMNS
from aicext.errors import AicextError

MOST_LEVELS_AS_DUMMIES = 200
"""Up to this many levels dummies cost little, and their coefficients are worth a place in the tables."""


def absorbable(
    formulas: Sequence[ParsedFormula], factors: Mapping[str, Factor], among: Collection[str]
) -> tuple[str, ...]:
    """Return the keys of those of some factors that can be absorbed, from the most levels to the fewest."""
    large = [
        key
        for key, factor in factors.items()
        if key in among and factor.has_default_contrast and len(factor.levels or ()) > MOST_LEVELS_AS_DUMMIES
    ]
    suitable = [key for key in large if _stands_alone(key, formulas)]
    # Where one of them takes the place of the intercept, it does so for the others too.
    if not any(_replaces_the_intercept(key, formulas, factors) for key in suitable):
        suitable = [key for key in suitable if all(() in each.right for each in _holding(key, formulas))]
    chosen: list[str] = []
    for key in sorted(suitable, key=lambda key: -factors[key].width):
        further = (
            [factors[other].width for other in (*chosen, key) if (other,) in formula.right][1:]
            for formula in _holding(key, formulas)
        )
        # The rank of two factors is a count. That of more takes a dense matrix of all but the largest.
        if all(len(widths) < 2 or sum(widths) <= MAX_COLUMNS for widths in further):
            chosen.append(key)
    return tuple(chosen)


def _holding(key: str, formulas: Sequence[ParsedFormula]) -> list[ParsedFormula]:
    return [formula for formula in formulas if (key,) in formula.right]


def _stands_alone(key: str, formulas: Sequence[ParsedFormula]) -> bool:
    """Tell whether a factor is a term of its own, and has its columns in no other."""
    products = {product for formula in formulas for product in formula.right if key in product}
    is_slope = any(key in part.slopes for formula in formulas for part in formula.parts)
    return products == {(key,)} and not is_slope and not any(key in formula.left for formula in formulas)


def _replaces_the_intercept(
    key: str, formulas: Sequence[ParsedFormula], factors: Mapping[str, Factor]
) -> bool:
    """Tell whether no formula has an intercept, and this is the first factor of each.

    Its column of ones is then the design's first, as an intercept would be.
    """
    categorical = {(), *((name,) for name, factor in factors.items() if factor.levels is not None)}
    return all(
        () not in formula.right and next(filter(categorical.__contains__, formula.right), None) == (key,)
        for formula in formulas
    )


def check_levels(factors: Mapping[str, Factor]) -> None:
    """Refuse a factor that would need more dummies than a design may have columns."""
    for factor in factors.values():
        has_dummies = not (factor.levels is None or factor.absorbed or factor.expression.only_groups_rows)
        if has_dummies and factor.width > MAX_COLUMNS:
            raise AicextError(
                f"{factor.name!r}, with {factor.width:,} levels, needs more than {MAX_COLUMNS:,} columns, "
                "which is the limit. Merge rare levels, or make it a random term. Only linear models on data "
                "in memory can absorb a factor of any size. For that, name it in keep= of a search, leave "
                "its contrast and the intercept as they are, put it in no interaction, and use cluster= or a "
                "cov_type of HC0 to HC3 for robust standard errors. A model can absorb two such factors, and "
                f"more only if all but the largest have {MAX_COLUMNS:,} levels or fewer together."
            )
