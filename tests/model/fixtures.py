import pytest

import streamlin
from tests.model.building import FEATURES, customers


@pytest.fixture(scope="session")
def table():
    return customers()


@pytest.fixture(scope="session")
def churn(table):
    return streamlin.fit(table, target="churned", features=FEATURES)


@pytest.fixture(scope="session")
def plans(table):
    return streamlin.fit(table, target="plan", features=FEATURES, model="lda")


@pytest.fixture(scope="session")
def spending(table):
    return streamlin.fit(table, target="spend", features=FEATURES, model="linear")
