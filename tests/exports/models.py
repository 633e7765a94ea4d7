"""Made-up models, which reach corners that a fit would not, and the comparison with `predict`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlin import Model
from streamlin.design.design import Design
from streamlin.exports import export
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of

CALENDAR = {"month": range(1, 13), "weekday": range(7), "hour": range(24)}


def made_up(columns, keys=(), **options):
    return of_terms(terms_of(columns), keys, **options)


def of_terms(terms, keys=(), classes=(False, True), model="logistic", centre=0.5, scale=1.0, **design):
    """Random coefficients of about `scale`."""
    design = Design(terms=tuple(terms), target="y", **design)
    layout = design.empty_layout().extended(keys, classes).sorted()
    theta = scale * np.random.default_rng(0).normal(size=(layout.width, len(classes) if len(classes) > 2 else 1))
    fitted = Fitted(
        design=design,
        layout=layout,
        options=FitOptions(model=model),
        centre=np.full(layout.dense, centre),
        theta=theta,
        spread=np.ones(layout.width),
        class_shares=np.full(len(classes), 1 / len(classes)),
        report=Report(solver="newton", rows=1),
    )
    return Model(fitted)


def of_levels(levels, levels_are="text", name="c", **options):
    keys = [(name, "missing", None), *((name, "level", level) for level in levels)]
    return made_up([Column(name, "category", levels_are=levels_are)], keys, **options)


def of_times(zone):
    keys = [("t", part, level) for part, levels in CALENDAR.items() for level in levels]
    return made_up([Column("t", "time", zone=zone)], [*keys, ("t", "missing", None)], model="least-squares")


class Runtime(NamedTuple):
    name: str
    run: Callable

    def export(self, model, **options):
        if self.name in ("onnx", "json"):
            return model.export(self.name)
        return export(model._fitted, "sql", self.name, **options)

    def assert_matches_predict(self, model, table):
        expected = pa.Table.from_batches(model.predict_batches(table)).to_pydict()
        found = self.run(self.export(model), table)
        if self.name not in ("onnx", "json"):
            assert list(found) == list(expected)
        for (name, wanted), values in zip(expected.items(), found.values(), strict=True):
            if name == "prediction" and len(expected) > 1:
                assert values == wanted
                assert type(values[0]) is type(wanted[0]) or (self.name, type(wanted[0])) == ("sqlite", bool)
            else:
                np.testing.assert_allclose(values, wanted, rtol=0, atol=1e-9, err_msg=name)
