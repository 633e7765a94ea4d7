from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of public data with known answers."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data in ../shared/data is absent")
    return SHARED_DATA
