"""Frames and formulas in, a Design out. Other layers import only the names that are listed here.

The folders follow the data, and each imports only those before it:

``text``
    formula text, read into terms
``frames``
    the user's data, read as plain columns
``factors``
    each factor's code, bound to columns and evaluated
``columns``
    the coding of terms as columns, and their numbering
``rows``
    the rows that all candidates share, in memory or in a Dask frame
``scales``
    the Jacobian and inverse of a transformed response
``fitted``
    the formula of a statsmodels model, attached to it or read from it
"""

from aicext.design.columns.random_effects import GroupEffects, RandomEffects
from aicext.design.design import Design
from aicext.design.factors.factor import Factor
from aicext.design.factors.scope import Environment, capture
from aicext.design.fitted.attachment import fitted_second_part
from aicext.design.fitted.left_side import LeftSide, fitted_response
from aicext.design.fitted.new_rows import fitted_column, fitted_exog, fitted_variables
from aicext.design.fitted.predicting import keep_rows_in_place
from aicext.design.fitted.terms import fitted_terms
from aicext.design.frames.conversion import as_frame, new_frame
from aicext.design.frames.matching import UsedRows
from aicext.design.frames.periods import Periods
from aicext.design.frames.row_keywords import PRECISIONS, ROW_ROLES, SHIFTS, Role, RowKeyword
from aicext.design.frames.table import Header, check_numbers, numbers
from aicext.design.pickling import Portable
from aicext.design.rows.block import Rows
from aicext.design.text.hypotheses import linear_constraints
from aicext.design.text.parsing import split_formula, with_second_part
from aicext.design.text.second_parts import PART_KEYWORDS
from aicext.design.text.spelling import quote
from aicext.design.values import INTERCEPT, MAX_COLUMNS, FixedPart, Formula, Response, Term

__all__ = [
    "INTERCEPT",
    "MAX_COLUMNS",
    "PART_KEYWORDS",
    "PRECISIONS",
    "ROW_ROLES",
    "SHIFTS",
    "Design",
    "Environment",
    "Factor",
    "FixedPart",
    "Formula",
    "GroupEffects",
    "Header",
    "LeftSide",
    "Periods",
    "Portable",
    "RandomEffects",
    "Response",
    "Role",
    "RowKeyword",
    "Rows",
    "Term",
    "UsedRows",
    "as_frame",
    "capture",
    "check_numbers",
    "fitted_column",
    "fitted_exog",
    "fitted_response",
    "fitted_second_part",
    "fitted_terms",
    "fitted_variables",
    "keep_rows_in_place",
    "linear_constraints",
    "new_frame",
    "numbers",
    "quote",
    "split_formula",
    "with_second_part",
]
