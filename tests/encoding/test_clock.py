from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from streamlin.encoding.clock import Clock

ZONES = ["America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "Pacific/Apia", "America/Sao_Paulo", "UTC"]
PARTS = {"hour": lambda t: t.hour, "month": lambda t: t.month, "weekday": datetime.weekday}


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("first_year, years", [(2011, 1), (1919, 2), (1880, 150)])
def test_calendar_parts_equal_pythons(zone, first_year, years):
    rng = np.random.default_rng(0)
    seconds = int(datetime(first_year, 1, 9, tzinfo=UTC).timestamp()) + rng.integers(0, years * 365 * 86_400, 4000)
    missing = rng.random(len(seconds)) < 0.1
    clock = Clock(pa.array(np.where(missing, 2**62, seconds * 1000), pa.timestamp("ms", "UTC"), mask=missing), zone)
    moments = [datetime.fromtimestamp(second, ZoneInfo(zone)) for second in seconds.tolist()]
    for part, of in PARTS.items():
        codes, levels = clock.codes(part)
        expected = [None if absent else of(moment) for moment, absent in zip(moments, missing, strict=True)]
        assert [None if code < 0 else levels[code] for code in codes] == expected
        assert set(levels) == set(expected) - {None}
