"""Labels replace names, and nothing that merely looks like one."""

import pytest

from aicext.display.labels import chosen, relabelled, term_of

LABELS = {"x": "Age", "g": "Site", "y": "Yield", "a b": "Cost", "g[T.c]": "Coast", "b": "g"}
LABELS["I(z/10)"] = "Decades"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ x + x2 + np.log(x)", "Yield ~ Age + x2 + np.log(Age)"),
        ("(best) is y ~ x:g", "(best) is Yield ~ Age × Site"),
        ("C(g)[T.b]:x", "Site: b × Age"),
        ("z:x", "z × Age"),
        ("g[T.(1, 5]]", "Site: (1, 5]"),
        ("g[T.c]", "Coast"),
        ("I(x ** 2)", "Age²"),
        ("y ~ I(x ** 3):g + I(z ** 2)", "Yield ~ Age³ × Site + I(z ** 2)"),
        ("I(x + b ** 2)", "I(Age + g ** 2)"),
        ("I(z / 10)", "Decades"),
        ("C(g, Treatment('a'))[T.b]", "Site: b"),
        ("C(g, Sum)[S.b]", "C(Site, Sum)[S.b]"),
        ("h[x]", "h[x]"),
        ("Q('a b') + b", "Cost + g"),
        ("the x of a model", "the x of a model"),
    ],
)
def test_names_are_replaced_once_and_whole(text, expected):
    assert relabelled(text, LABELS) == expected


def test_a_term_stands_for_all_its_coefficients():
    names = ["Intercept", "g[T.b]", "g[T.c]", "x", "g[T.b]:x", "bs(z, df=3)[0]"]
    assert term_of("C(g)[T.(1, 5]]:h[a]") == "C(g):h"
    assert chosen(names, ["x:g", "bs(z,df=3)", "g[T.c]", "g"]) == [names[i] for i in (4, 5, 2, 1)]
