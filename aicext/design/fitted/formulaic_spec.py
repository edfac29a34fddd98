"""What statsmodels asks of a formulaic ModelSpec, answered from learnt factors.

It is imported only when the user has switched statsmodels' formula engine to formulaic.
"""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from formulaic import ModelMatrix, ModelSpec
from formulaic.formula import SimpleFormula
from formulaic.parser.types import Factor, Term

from aicext._utils.types import FloatArray
from aicext.design.columns.encoder import Encoder
from aicext.design.frames.conversion import as_frame


@dataclass(frozen=True)
class _Contrast:
    matrix: FloatArray

    def get_coding_matrix(self, reduced_rank: bool) -> FloatArray:
        return self.matrix


def formulaic_spec(encoder: Encoder, design_info: Any) -> Any:
    """Return a ModelSpec with the terms and columns of patsy's `design_info`."""
    slices = {
        Term([Factor(factor.name()) for factor in term.factors] or [Factor("1")]): columns
        for term, columns in design_info.term_slices.items()
    }

    levels = {
        Factor(f.name()): (None, {"categories": i.categories}) for f, i in design_info.factor_infos.items()
    }
    contrasts = {
        Factor(factor.name()): _Contrast(contrast.matrix)
        for term, subterms in design_info.term_codings.items()
        if len(term.factors) == 1
        for factor, contrast in subterms[0].contrast_matrices.items()
    }

    class LearntSpec(ModelSpec):  # type: ignore[misc]
        column_names = tuple(design_info.column_names)
        term_slices = slices
        factor_contrasts = contrasts

        def get_slice(self, columns_identifier: Any) -> Any:
            named = {str(term): columns for term, columns in slices.items()}
            return named.get(str(columns_identifier)) or design_info.slice(columns_identifier)

        def get_model_matrix(self, data: Any, *_: Any, **__: Any) -> Any:
            frame = as_frame(data)
            return ModelMatrix(
                pd.DataFrame(encoder.transform(frame), frame.index, self.column_names), spec=self
            )

    return LearntSpec(
        formula=SimpleFormula(list(slices), _ordering="none"), structure=[], encoder_state=levels
    )
