"""A table with a use for every kind of term."""

from functools import cache

import numpy as np
import pyarrow as pa

EVERY_KIND = (
    "curve(age), curve(gain), visits, bins(visits, 2, 5), region:plan, curve(age):plan, visits:region, "
    "curve(age):curve(gain), curve(age):curve(gain):plan"
)


@cache
def shop(rows=3000):
    rng = np.random.default_rng(0)
    age, visits = rng.uniform(18, 80, rows), rng.poisson(4, rows)
    gain = np.where(rng.random(rows) < 0.6, 0, rng.lognormal(7, 1.5, rows).round())
    region = rng.choice(["north", "south", "east", "isles"], rows, p=[0.6, 0.25, 0.13, 0.02])
    plan = np.where(region == "isles", "basic", rng.choice(["basic", "plus"], rows))
    when = np.datetime64("2024-01-01", "s") + rng.integers(0, 366 * 86_400, rows)
    signal = np.sin(age / 10) * (1 + (plan == "plus")) + np.log1p(gain) * age / 200 + visits * (region == "south") / 4
    return pa.table(
        {
            "age": pa.array(age, mask=rng.random(rows) < 0.1),
            "gain": gain,
            "visits": visits,
            "region": pa.array(region, mask=rng.random(rows) < 0.05),
            "plan": plan,
            "when": pa.array(when, mask=rng.random(rows) < 0.2),
            "bought": signal + rng.logistic(size=rows) > 1,
            "tier": np.digitize(signal + rng.normal(size=rows), [0, 1.5]),
            "spend": signal + rng.normal(size=rows),
        }
    )
