"""What scoring says of the cells of a product that training never had."""

import warnings

import pyarrow as pa
import pytest

import streamlin

# The cell (q, t) is absent.
TRAINING = pa.table({"g": list("ppq") * 20, "h": list("sts") * 20, "x": [*range(60)], "y": [0.5, 2.0, 1.0, 4.0] * 15})


def warnings_of(terms: str, g: str, h: str, **options) -> list[str]:
    model = streamlin.fit(TRAINING, target="y", model="linear", terms=terms, **options)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        model.predict(pa.table({"g": list(g), "h": list(h), "x": [1] * len(g)}))
    return [str(each.message).split(" never seen")[0] for each in heard]


@pytest.mark.parametrize("options", [{}, {"exclude": ["g", "h"]}])
@pytest.mark.parametrize("terms", ["g:h", "g:h:curve(x, knots=3), g:x"])
class TestProducts:
    def test_a_new_cell_of_known_levels_gets_no_warning(self, terms, options):
        assert warnings_of(terms, "pq", "st", **options) == []

    def test_a_new_level_is_counted_once_for_its_column(self, terms, options):
        expected = ["Column 'g' has 2 values", "Column 'h' has 1 value"]
        assert warnings_of(terms, "qrzp", "tssu", **options) == expected
