import numpy as np
from numpy.testing import assert_allclose
from scipy import optimize

from aicext.mle.differences import derivative, extrapolated_derivative, gradient_and_hessian, jacobian

POINT = np.array([0.3, -1.2, 0.8])
DIRECTIONS = np.array([[1.0, 0.5], [0.0, -2.0], [1.0, 1.0]])


def test_elementwise_derivatives_at_any_scale():
    assert_allclose(derivative(np.sin, POINT, 1e-5), np.cos(POINT), rtol=1e-9)
    points = np.array([1e-12, 1.0, 1e12])
    assert_allclose(extrapolated_derivative(np.log, points)[0], 1 / points, rtol=1e-9)
    assert_allclose(extrapolated_derivative(lambda y: np.log(1 + y), points)[0], 1 / (1 + points), rtol=1e-9)


def test_derivatives_along_directions():
    hessian = optimize.rosen_hess(POINT)
    assert_allclose(jacobian(optimize.rosen_der, POINT, DIRECTIONS, 1e-5), hessian @ DIRECTIONS, rtol=1e-7)
    assert jacobian(optimize.rosen_der, POINT, DIRECTIONS[:, :0], 1e-5).shape == (3, 0)
    first, second = gradient_and_hessian(optimize.rosen, POINT, DIRECTIONS, 1e-4)
    assert_allclose(first, optimize.rosen_der(POINT) @ DIRECTIONS, rtol=1e-5)
    assert_allclose(second, DIRECTIONS.T @ hessian @ DIRECTIONS, rtol=1e-5)
