import numpy as np
import pandas as pd
import pytest

from rarekin import RareClassifier


@pytest.fixture(scope="session")
def claims():
    """Makes a table in which large claims by phone are mostly fraud. `age` and `region` are noise."""

    def make(n=400, seed=0):
        random = np.random.default_rng(seed)
        table = pd.DataFrame(
            {
                "amount": random.lognormal(5, 1, n),
                "age": np.where(random.random(n) < 0.1, np.nan, random.integers(18, 80, n)),
                "channel": random.choice(["phone", "web", "post"], n),
                "region": random.choice(["north", "south", None], n),
            }
        )
        risky = (table["amount"] > 250) & (table["channel"] == "phone")
        return table, np.where(random.random(n) < np.where(risky, 0.9, 0.01), "fraud", "ok")

    return make


@pytest.fixture(scope="session")
def fitted(claims):
    return RareClassifier().fit(*claims())
