"""Everything in this package that relies on undocumented parts of patsy or statsmodels.

Each use has a test in ``tests/design/test_compat.py`` that fails when the library changes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import patsy
import statsmodels.formula
from patsy.categorical import _CategoricalBox as CategoricalBox
from patsy.contrasts import code_contrast_matrix
from patsy.desc import Evaluator, IntermediateExpr
from patsy.parse_formula import parse_formula
from patsy.redundancy import pick_contrasts_for_term
from patsy.util import SortAnythingKey, no_pickling
from statsmodels.base.data import ModelData, PandasData
from statsmodels.base.model import Results

from aicext._utils.types import Model, Result

# What C() returns, how a contrast becomes a matrix, and how levels of mixed types are sorted.
__all__ = ["CategoricalBox", "SortAnythingKey", "code_contrast_matrix"]

# patsy


def parse_tree(text: str) -> Any:
    """Return patsy's tree of one side of a formula. A node has a `type`, `args` and a `token`."""
    return parse_formula(text).args[0]


def term_sum(products: Iterable[Sequence[str]]) -> Any:
    """Return terms as an operand of a formula's operators, with `terms`, `intercept`, `intercept_removed`."""
    return IntermediateExpr(False, None, False, map(patsy.Term, products))


def apply_operator(node: Any, evaluate: Callable[[Any], Any]) -> Any:
    """Apply patsy's rule for the operator at `node`, with `evaluate` giving the value of each operand."""
    evaluator = Evaluator()
    apply, evaluator.eval = evaluator.eval, evaluate
    return apply(node)


def pick_contrasts(
    product: Sequence[str], numeric: Collection[str], earlier: Iterable[Collection[str]]
) -> list[dict[str, bool]]:
    """Return a term's subterms, each saying which of its categorical factors keep all their levels."""
    # patsy records in this set what each term has spanned.
    spanned: set[object] = set()
    for other in earlier:
        pick_contrasts_for_term(patsy.Term(other), numeric, spanned)
    return list(pick_contrasts_for_term(patsy.Term(product), numeric, spanned))


def stateful_class(function: object) -> Any:
    """Return the class behind a stateful transform such as ``center``, or None for any other function."""
    return getattr(function, "__patsy_stateful_transform__", None)


def refuses_pickling(value: object) -> bool:
    """Say whether this is one of patsy's objects that raise when pickled, such as a contrast."""
    return getattr(type(value), "__getstate__", None) is no_pickling


def left_side_namespaces(model: Model) -> list[Mapping[str, Any]]:
    """Return the namespaces in which patsy evaluated a model's left side, if statsmodels kept them."""
    info = getattr(model.data.orig_endog, "design_info", None)
    factors = (getattr(info, "factor_infos", None) or {}).values()
    return [factor.state["eval_env"].namespace for factor in factors if "eval_env" in factor.state]


# statsmodels' models

# Where statsmodels 0.15 and 0.14 keep the description of a formula's columns.
_SPEC_NAMES = ("model_spec", "design_info")


def formula_spec(model: Model) -> Any:
    """Return a model's DesignInfo from patsy or its ModelSpec from formulaic, or None if it has neither."""
    places = (getattr(model, "data", None), model)
    specs = (getattr(place, name, None) for place in places for name in _SPEC_NAMES)
    return next((spec for spec in specs if spec is not None), None)


class _WithAttachment:
    """Gives a formula's description as a property.

    If it were an attribute, statsmodels would leave it out of a pickle, and on loading run the formula again.
    """

    attachment: Any

    @property
    def design_info(self) -> Any:
        return self.attachment.design_info

    @property
    def model_spec(self) -> Any:
        options = getattr(statsmodels.formula, "options", None)
        uses_patsy = options is None or options.formula_engine == "patsy"
        return self.design_info if uses_patsy else self.attachment.formulaic_spec()


class _AttachedPandasData(_WithAttachment, PandasData):  # type: ignore[misc]
    pass


class _AttachedArrayData(_WithAttachment, ModelData):  # type: ignore[misc]
    pass


def set_attachment(data: ModelData, attachment: object) -> None:
    """Make a model's data take the description of its formula from `attachment`."""
    for name in _SPEC_NAMES:
        vars(data).pop(name, None)
    # Every model makes its own data object, and there is no way to ask for a subclass.
    data.__class__ = _AttachedPandasData if isinstance(data, PandasData) else _AttachedArrayData
    data.attachment = attachment


# statsmodels' results


def unwrapped(result: Result) -> Result:
    """Return the object that a results wrapper passes its calls on to."""
    # A linear regression's wrapper gives statsmodels another result for the attribute itself.
    return getattr(result, "__dict__", {}).get("_results", result)


def replace_method(results: Results, name: str, function: Callable[..., Any], *args: Any) -> None:
    """Give one results object ``function(results, *args, ...)`` as a method, in a way that pickles.

    Its class stays as it is. The result is the first bound argument, which is how a copy that gets another
    covariance finds the methods that it must bind anew.
    """
    setattr(results, name, partial(function, results, *args))


def replace_formula_transform(results: Results, build: Callable[[Model, Any], Any]) -> None:
    """Make ``predict`` turn new rows into columns by ``build(model, rows)``, and not by the formula."""
    results._transform_predict_exog = partial(_transform_predict_exog, results, build)


def _transform_predict_exog(
    results: Results, build: Callable[[Model, Any], Any], exog: Any, transform: bool = True
) -> Any:
    columns = build(results.model, exog) if transform and exog is not None else exog
    return type(results)._transform_predict_exog(results, columns, transform=False)
