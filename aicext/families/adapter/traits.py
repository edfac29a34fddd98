"""What tells a model from its rivals of the same class, in words for a label."""

from collections.abc import Iterator, Mapping

import numpy as np
from statsmodels.genmod import families

from aicext._utils.types import Model
from aicext.families.adapter.arguments import named_keywords


def settings_of(model: Model) -> tuple[str, ...]:
    """Return the constructor's numbers, names, links and distributions, as "keyword=value"."""
    values = {
        keyword: getattr(model, keyword, None)
        for keyword in named_keywords(type(model), inherited=True)
        if keyword not in ("use_sqrt", "check_rank")
    }
    if isinstance(family := values.pop("family", None), families.Family):
        values |= {name: getattr(family, name, None) for name in ("alpha", "var_power")}
        values |= _link_settings(family.link)
    return keywords_in_words(values)


def keywords_in_words(values: Mapping[str, object]) -> tuple[str, ...]:
    """Write "keyword=value" for each value that `in_words` can name."""
    return tuple(f"{keyword}={words}" for keyword, value in values.items() if (words := in_words(value)))


def _link_settings(link: families.links.Link) -> dict[str, object]:
    """Return what a link's constructor was given, such as the power."""
    return {name: getattr(link, name) for name in named_keywords(type(link)) if hasattr(link, name)}


def link_name(link: families.links.Link) -> str:
    """Name a link, so that two links have the same name only if they are the same curve."""
    if isinstance(link, families.links.Power):
        return "identity" if link.power == 1 else f"power {link.power:g}"
    if isinstance(link, families.links.CDFLink):
        name = in_words(link.dbn)
        return "probit" if name == "norm" else name
    name = type(link).__name__.lower()
    return f"{name} {link.alpha:g}" if isinstance(link, families.links.NegativeBinomial) else name


def in_words(value: object) -> str:
    """Name a number, a link or a SciPy distribution. Anything else, such as an array, gives ""."""
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, int | float | np.number):
        return f"{value:g}"
    if isinstance(value, families.links.Link):
        return " ".join([type(value).__name__.lower(), *map(in_words, _link_settings(value).values())])
    if frozen := getattr(value, "dist", None):
        arguments = [*vars(value)["args"], *(f"{key}={each}" for key, each in vars(value)["kwds"].items())]
        return f"{frozen.name}({', '.join(map(str, arguments))})"
    return str(getattr(value, "name", "")) if hasattr(value, "ppf") else ""


def row_traits(model: Model) -> Iterator[str]:
    """Yield which offsets, weights, second parts and random effects a fitted model has."""
    for keyword in ("offset", "exposure"):
        if getattr(model, keyword, None) is not None:
            yield keyword
    for keyword in set(named_keywords(type(model))) & {"weights", "var_weights"}:
        if np.any(np.asarray(getattr(model, keyword, 1)) != 1):
            yield keyword
    names = list(map(str, getattr(model, "exog_names", None) or ()))
    for keyword, prefix in (("exog_infl", "inflate_"), ("exog_precision", "precision-")):
        if columns := [name.removeprefix(prefix) for name in names if name.startswith(prefix)]:
            yield f"{keyword}={' + '.join(columns)}"
    if hasattr(model, "exog_vc"):
        yield f"random={' + '.join(map(str, [*(model.data.exog_re_names or ()), *model.exog_vc.names]))}"
