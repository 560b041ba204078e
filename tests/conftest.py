import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "rarekin", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("rarekin")


@pytest.fixture(scope="session")
def testdata():
    """The folder of data sets and oracles that are not part of the project."""
    folder = os.environ.get("RAREKIN_TESTDATA")
    if not folder:
        pytest.skip("RAREKIN_TESTDATA is not set")
    return Path(folder)
