"""A frame and formulas in, a Design out."""

from aicext.design._compat import Portable
from aicext.design.design import Design
from aicext.design.factors.names import Environment, capture
from aicext.design.fitted.left_side import LeftSide, fitted_exog, fitted_response, fitted_terms
from aicext.design.fitted.predicting import keep_rows_in_place
from aicext.design.frames.matching import UsedRows, match_rows
from aicext.design.frames.table import Header, as_frame, new_frame
from aicext.design.row_keywords import PRECISIONS, RowKeyword, numbers
from aicext.design.rows.block import Rows, check_numbers
from aicext.design.text.hypotheses import linear_constraints
from aicext.design.text.parsing import split_formula
from aicext.design.values import INTERCEPT, MAX_COLUMNS, Block, Formula, Response, Term

__all__ = [
    "INTERCEPT",
    "MAX_COLUMNS",
    "PRECISIONS",
    "Block",
    "Design",
    "Environment",
    "Formula",
    "Header",
    "LeftSide",
    "Portable",
    "Response",
    "RowKeyword",
    "Rows",
    "Term",
    "UsedRows",
    "as_frame",
    "capture",
    "check_numbers",
    "fitted_exog",
    "fitted_response",
    "fitted_terms",
    "keep_rows_in_place",
    "linear_constraints",
    "match_rows",
    "new_frame",
    "numbers",
    "split_formula",
]
