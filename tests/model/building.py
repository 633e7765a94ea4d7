"""Models with chosen coefficients, so that what they should say does not depend on a learner."""

import numpy as np
import pyarrow as pa

from streamlin import Model
from streamlin.design.design import Design
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted, Report
from streamlin.options import FitOptions
from streamlin.terms.primitives import Column
from tests.terms.building import terms_of


def made(coef, intercept=0.0, classes=(0, 1), model="logistic", shares=None):
    """Of columns x0, x1, ... and a target y."""
    coef = np.atleast_2d(np.asarray(coef, float))
    columns = tuple(Column(f"x{index}", "number") for index in range(coef.shape[1]))
    design = Design(terms=terms_of(columns), target="y", labels_are="text" if isinstance(classes[0], str) else "number")
    fitted = Fitted(
        design=design,
        layout=design.empty_layout().extended(classes=classes),
        options=FitOptions(model=model),
        centre=np.zeros(len(columns)),
        theta=np.vstack([np.broadcast_to(intercept, len(coef)), coef.T]),
        spread=np.ones(len(columns) + 1),
        class_shares=np.full(len(classes), 1 / len(classes)) if shares is None else np.array(shares),
        report=Report(solver="newton", rows=100, converged=True),
    )
    return Model(fitted)


def customers(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    age, code = rng.normal(40, 12, rows), rng.integers(0, 3, rows)
    signal = (age - 40) / 10 + code - 1
    return pa.table(
        {
            "id": rng.permutation(rows),
            "age": pa.array(age, mask=rng.random(rows) < 0.1),
            "income": rng.lognormal(10, 1, rows),
            "code": np.array(["007", "07", "7"])[code],
            "churned": np.where(signal + rng.logistic(size=rows) > 0.5, "yes", "no"),
            "plan": np.digitize(signal + rng.normal(size=rows), [-0.7, 0.7]),
            "spend": 1e6 + signal + rng.normal(size=rows),
            "w": rng.integers(0, 4, rows),
        }
    )


FEATURES = "age,income,code"


class Heard(Listener):
    def __init__(self):
        self.warnings, self.activities, self.rows = [], [], 0

    def begin(self, activity, rows):
        self.activities.append(activity)

    def advance(self, rows):
        self.rows += rows

    def warn(self, message):
        self.warnings.append(message)
