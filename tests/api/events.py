"""Seeded rows as dicts, with a column for every kind of term."""

import math
import random
import warnings
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamlin import StreamlinError

OSLO = ZoneInfo("Europe/Oslo")
WORDS = ["Red", "green", "blå", "fish", "the", "東京", "a1"]


def event(draws: random.Random, nulls: float = 0.1, spread: int = 4, classes: int = 2) -> dict:
    """`spread` is the number of levels, so a larger one brings unseen levels."""
    x = draws.gauss(0, 1)
    moment = datetime(2021, 3, 27, tzinfo=UTC) + timedelta(hours=draws.uniform(0, 15 * spread))
    row = {
        "x": x,
        "n": draws.choice([1, 2, 5, 40, -999]),
        "flag": draws.random() < 0.5,
        "city": draws.choice(["Oslo", "Tromsø", "", "-999", "7", "Bern", "Lima"][:spread]),
        "code": draws.randrange(spread) * 10**11,
        "half": draws.randrange(spread) / 10,
        "user": f"u{draws.randrange(10 * spread)}",
        "at": moment.astimezone(OSLO),
        "local": moment.replace(tzinfo=None, year=1969),
        "day": date(2020, 2, 27) + timedelta(draws.randrange(spread)),
        "text": " ".join(draws.choices(WORDS[: spread + 2], k=draws.randrange(5))),
        "tags": draws.choices("abcdefg"[:spread], k=draws.randrange(4)),
        "vector": [draws.random(), None if draws.random() < nulls else draws.random()],
        "counts": {key: draws.choice([1, 2.5, None]) for key in draws.sample("pqrstuv"[:spread], 2)},
        "device": {"os": draws.choice("ab"), "screen": {"width": draws.random()}},
    }
    row = {name: draws.choice([None, math.nan]) if draws.random() < nulls else value for name, value in row.items()}
    label = min(max(round(x + draws.gauss(0.5, 1)), 0), classes - 1)
    return row | {"base": draws.gauss(0, 0.3), "w": draws.choice([0.5, 1, 2]), "y": label}


_ODD = [None, math.inf, "3", "true", 1, 0.1, True, 2**63, 2**53 + 1, -0.0, [], {}, b"x", "\ud800", date(2021, 3, 28)]
_ODD += [np.float32("nan"), np.float32(0.1), [1, "a"], [1.0, 2.0], datetime(2021, 3, 28, 2, 30), np.datetime64("2021")]


def disguised(row: dict, draws: random.Random) -> dict:
    """The row in NumPy's types and other zones, and now and then with a value that is wrong or absent."""
    forms = {
        float: [np.float64, np.float32],
        int: [np.int64, float],
        bool: [np.bool_, int],
        str: [np.str_],
        datetime: [lambda at: at.astimezone(UTC) if at.tzinfo else at],
    }
    row = {
        name: draws.choice(forms[type(value)])(value) if type(value) in forms and draws.random() < 0.3 else value
        for name, value in row.items()
    }
    name, change = draws.choice([*row, "extra"]), draws.random()
    if change < 0.3:
        row[name] = draws.choice(_ODD)
    elif change < 0.35:
        row.pop(name, None)
    elif change < 0.4:
        row[name.upper()] = row.pop(name, None)
    return row


DESIGNS = {
    "plain": {"features": "x,n,flag,city,code,half,vector,device.*", "categorical": "code,half"},
    "times": {"features": "at,local,day", "terms": "hour(at), date(day), hour(local):weekday(at), days(at), days(day)"},
    "hashed": {
        "features": "x,user,code,half,flag,tags",
        "hash": "user,code,half,flag,tags",
        "hash_bits": 6,
        "terms": "user:city, user:curve(x), user:month(local), user:x",
    },
    "curves": {
        "features": "x,n,city",
        "terms": "curve(x), bins(n), log(x), x**2 / n, city:curve(x), bins(n):flag, city:x",
    },
    "bags": {"features": "x,tags,counts", "terms": "words(text, ngrams=2), tags:city, counts:x"},
    "reference": {"features": "x,city,code", "terms": "category(city, reference='Oslo'), category(user, min_rows=7)"},
    "offset": {"features": "x,city", "offset": "base", "weight": "w"},
}


def table(draws, rows, **kind):
    events = [event(draws, **kind) for _ in range(rows)]
    columns = {name: pa.array([row[name] for row in events], from_pandas=True) for name in events[0]}
    maps = [list(row["counts"].items()) if isinstance(row["counts"], dict) else None for row in events]
    return pa.table(columns | {"counts": pa.array(maps, pa.map_(pa.string(), pa.float64()))})


def outcome(function, *arguments):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            return function(*arguments), [str(each.message) for each in heard]
        except StreamlinError as error:
            return None, [repr(error)]


def assert_same(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
