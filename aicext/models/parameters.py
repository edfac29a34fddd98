"""The three forms of a model's parameters, and the maps between them.

* `params` is what the user sees: each equation's coefficients, then any shapes, the scale last as in SciPy.
* A `Regression` takes the same coefficients, then the log of the scale, then the logs of the other shapes.
* *Conditioned* parameters are those of the `Regression` on orthogonal columns, none of them aliased. Fits,
  covariances and predictions are computed in these, since large coefficients of opposite sign would cancel.
"""

from dataclasses import dataclass

import numpy as np

from aicext._utils.linalg import Basis
from aicext._utils.types import FloatArray, IntArray
from aicext.errors import AicextError
from aicext.mle.status import Status


@dataclass(frozen=True)
class Shape:
    """An estimated parameter that is positive and the same on every row, such as a scale.

    Attributes
    ----------
    name : str
    infinite_log : float
        If the density has a limit as the shape grows: the finite log that stands for an infinite shape.
    """

    name: str
    infinite_log: float = np.inf


@dataclass(frozen=True)
class Maximum:
    """The maximum of a likelihood, with `params` in conditioned form."""

    params: FloatArray
    llf: float
    status: np.uint8 = Status.OK


class Parameters:
    """The layout of one model's parameters.

    Attributes
    ----------
    basis : Basis
        The change from the columns that have coefficients to orthogonal ones.
    n_equations : int
        How many predictors have a coefficient for each column.
    shapes : tuple of Shape
        In the order of `params`, which is the reverse of the predictors' order.
    width, rank : int
        The number of columns that have coefficients, and of those that are not aliased.
    n_coefficients, size : int
        The number of coefficients in `params`, and of all its entries.
    k : int
        The number of conditioned parameters, which are those that are estimated.
    """

    def __init__(self, basis: Basis, n_equations: int, shapes: tuple[Shape, ...]) -> None:
        self.basis, self.n_equations, self.shapes = basis, n_equations, shapes
        self.width, self.rank = basis.centre.size, basis.kept.size
        self.n_coefficients = self.width * n_equations
        self.size, self.k = self.n_coefficients + len(shapes), self.rank * n_equations + len(shapes)

    @property
    def order(self) -> IntArray:
        """The permutation between `params` and a `Regression`'s parameters, in either direction."""
        places = np.arange(self.size)
        return np.append(places[: self.n_coefficients], places[self.n_coefficients :][::-1])

    def for_regression(self, params: FloatArray) -> FloatArray:
        """Return `params` as a `Regression` of the model's own columns takes them."""
        logs = []
        for shape, value in zip(self.shapes, params[self.n_coefficients :], strict=True):
            if not value > 0:
                raise AicextError(f"The parameter {shape.name!r} must be positive, not {value}.")
            logs.append(min(np.log(value), shape.infinite_log))
        return np.append(params[: self.n_coefficients], logs[::-1])

    def log_derivatives(self, params: FloatArray) -> FloatArray:
        """Return the derivative of `for_regression` by each entry of `params`: 1, or 1 / shape."""
        return np.append(np.ones(self.n_coefficients), 1 / params[self.n_coefficients :])

    def shape_values(self, conditioned: FloatArray) -> list[float]:
        """Return the shapes, in the order of `params`."""
        pairs = zip(self.shapes, conditioned[::-1], strict=False)
        return [np.inf if log >= shape.infinite_log else float(np.exp(log)) for shape, log in pairs]

    def from_conditioned(self, conditioned: FloatArray) -> FloatArray:
        """Return `params`, with 0 for an aliased column."""
        by_equation = conditioned[: self.k - len(self.shapes)].reshape(self.n_equations, self.rank)
        return np.concatenate([*by_equation @ self.basis.to_original.T, self.shape_values(conditioned)])

    def jacobian(self, conditioned: FloatArray) -> FloatArray:
        """Return the (size, k) derivatives of `from_conditioned`.

        The row of an aliased column or an infinite shape is 0, which leaves it no standard error.
        """
        jacobian, width, rank = np.zeros((self.size, self.k)), self.width, self.rank
        for i in range(self.n_equations):
            jacobian[i * width : (i + 1) * width, i * rank : (i + 1) * rank] = self.basis.to_original
        for i, value in enumerate(self.shape_values(conditioned)):
            jacobian[self.n_coefficients + i, -1 - i] = value if value < np.inf else 0.0
        return jacobian
