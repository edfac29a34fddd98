import numpy as np
import pytest
import scipy.special
import scipy.stats

from aicext.errors import IncomparableError
from tests.design.helpers import learn, sample

DATA = sample(300)
Y = DATA.y.to_numpy()
EVERY_SCALE = {
    "y": lambda y: 0 * y,
    "np.log(y)": lambda y: -np.log(y),
    "np.log10(y)": lambda y: -np.log(y * np.log(10)),
    "np.sqrt(y)": lambda y: -np.log(2 * np.sqrt(y)),
    "np.cbrt(y)": lambda y: -np.log(3 * y ** (2 / 3)),
    "np.log1p(y)": lambda y: -np.log1p(y),
    "np.arcsinh(y)": lambda y: -np.log1p(y**2) / 2,
    "I(1 / y)": lambda y: -2 * np.log(y),
    "I(-y / 1000)": lambda y: 0 * y - np.log(1000),
    "I(y**3)": lambda y: np.log(3 * y**2),
    "y.pow(0.25)": lambda y: np.log(0.25 * y**-0.75),
    "scipy.special.boxcox(y, 0.3)": lambda y: -0.7 * np.log(y),
    "scipy.stats.boxcox(y, lmbda=0.2)": lambda y: -0.8 * np.log(y),
}
AWKWARD = [
    ("np.log(y + 1)", Y * 1e-8, lambda y: -np.log1p(y)),
    ("np.log(y)", 1e9 + Y, lambda y: -np.log(y)),
    ("np.log(y)", np.exp(30 * DATA.x.to_numpy()), lambda y: -np.log(y)),
    ("np.log(y - 1000)", 1000 + Y / 100, lambda y: -np.log(y - 1000)),
    ("np.log1p(y)", np.where(DATA.index == DATA.k.argmin(), 0, Y * 1e6), lambda y: -np.log1p(y)),
    (
        "scipy.special.logit(y)",
        scipy.special.expit(5 * DATA.x.to_numpy()),
        lambda y: -np.log(y) - np.log1p(-y),
    ),
    ("np.arcsin(np.sqrt(y))", DATA.z.to_numpy() - 1, lambda y: -np.log(2 * np.sqrt(y * (1 - y)))),
    ("np.exp(y)", Y * 30, lambda y: y),
    ("I(np.sign(y) * np.log1p(abs(y)))", np.append(DATA.x[1:], 0), lambda y: -np.log1p(abs(y))),
    ("scipy.stats.yeojohnson(y, 0.5)", DATA.x.to_numpy(), lambda y: -0.5 * np.sign(y) * np.log1p(abs(y))),
    ("I(y + np.sin(y) / 2)", Y * 1000, lambda y: np.log1p(np.cos(y) / 2)),
    ("np.log(y)", np.arange(300) % 40 + 1, lambda y: -np.log(y)),
    ("I(2 * y + 1)", np.arange(300) % 3, lambda y: 0 * y + np.log(2)),
]


def check(left, y, expected):
    design = learn(f"{left} ~ x", DATA.assign(y=y), aligned={"freq": "k"})
    np.testing.assert_array_equal(design.original(0), y)
    np.testing.assert_allclose(design.jacobian(0), expected(y), rtol=0, atol=1e-9)
    assert design.jacobian_sum(0, None) == pytest.approx(expected(y).sum(), abs=1e-8, rel=0)
    assert design.jacobian_sum(0, "freq") == pytest.approx(DATA.k @ expected(y), abs=3e-8, rel=0)
    np.testing.assert_allclose(
        design.invert(0, design.endog(0).reshape(3, -1)).ravel(), y, rtol=1e-6, atol=1e-12
    )


@pytest.mark.parametrize("left", EVERY_SCALE)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e9])
def test_the_jacobian_matches_its_closed_form_at_any_scale(left, scale):
    check(left, Y * scale, EVERY_SCALE[left])


@pytest.mark.parametrize(("left", "y", "expected"), AWKWARD, ids=[case[0] for case in AWKWARD])
def test_the_jacobian_near_the_edge_of_a_domain(left, y, expected):
    check(left, y, expected)


def test_blocks_of_rows_give_the_same_sum_and_the_same_refusals(monkeypatch):
    monkeypatch.setattr("aicext.design.columns.encoder._CELLS_PER_BLOCK", 90)
    assert learn("np.log(y) ~ x", DATA).jacobian_sum(0) == pytest.approx(-np.log(Y).sum(), abs=1e-9)
    with pytest.raises(IncomparableError, match="monotone"):
        learn("I(y**2) ~ x", DATA.assign(y=np.where(DATA.index < 150, -Y, Y))).jacobian_sum(0)
    with pytest.raises(IncomparableError, match="piled up"):
        learn("np.log1p(y) ~ x", DATA.assign(y=np.where(DATA.index % 100, Y, 0))).jacobian_sum(0)


@pytest.mark.parametrize(
    ("left", "y", "message"),
    [
        ("I(y - y.mean())", Y, "other rows"),
        ("standardize(y)", Y, "other rows"),
        ("scipy.stats.zscore(y)", Y, "other rows"),
        ("scipy.stats.boxcox(y)[0]", Y, "other rows"),
        ("y.rank()", Y, "other rows"),
        ("np.add.accumulate(y)", Y, "other rows"),
        ("np.add.accumulate(y)", np.sort(Y), "other rows"),
        ("np.maximum.accumulate(y)", np.sort(Y), "other rows"),
        ("I((y - 3)**2)", Y, "monotone"),
        ("I(1 / y)", Y - 3, "monotone"),
        ("np.abs(y)", Y - 3, "monotone"),
        ("np.round(y)", Y, "slope"),
        ("np.floor(y)", np.arange(300) * 1.0, "slope"),
        ("np.minimum(y, 5)", Y, "slope"),
        ("I(y + (y > 3))", Y, "step"),
        ("I(np.log(y) + 0.001 * (y > 3))", Y, "step"),
        ("np.sqrt(y)", Y - Y.min(), "slope.*at y = 0"),
        ("I(y**2)", Y - Y.min(), "slope.*at y = 0"),
        ("I(y**3)", Y - Y[0], "slope.*at y = 0"),
        ("np.cbrt(y)", Y - Y[0], "slope.*at y = 0"),
        ("I(y / z)", Y, "one column"),
        ("k + y", Y, "one column"),
        ("I(y > 3)", Y, "labels"),
        ("I(1.0 * (y == 'p'))", DATA.a, "does not hold numbers"),
        ("np.log(y + 0.001)", np.floor(Y), "piled up"),
        ("np.log(y)", np.maximum(Y, 1.5), "piled up"),
    ],
)
def test_any_other_left_side_is_refused(left, y, message):
    design = learn(f"{left} ~ x", DATA.assign(y=y))
    for ask in (design.jacobian, design.jacobian_sum):
        with pytest.raises(IncomparableError, match=message):
            ask(0)


@pytest.mark.parametrize(
    ("left", "values", "expected"),
    [
        ("np.log(2 * y)", [-40, 0, 50, np.nan], [np.exp(-40) / 2, 0.5, np.exp(50) / 2, np.nan]),
        ("I(1 / y)", [1e-6, 1e6, -1], [1e6, 1e-6, np.nan]),
        ("I(y**0.5)", [-1, 0.01, 100], [0, 1e-4, 1e4]),
        ("np.sqrt(y)", [-1, 0.01, 100], [0, 1e-4, 1e4]),
        ("I(y**2)", [1e-8, 1e4], [1e-4, 100]),
        ("I(y / (1 + y))", [0.999, 2], [999, np.nan]),
    ],
)
def test_the_inverse_beyond_the_range_of_the_data(left, values, expected):
    np.testing.assert_allclose(learn(f"{left} ~ x", DATA).invert(0, values), expected, rtol=1e-9, atol=1e-100)
