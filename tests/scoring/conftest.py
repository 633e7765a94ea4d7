from tests.model.fixtures import churn, plans, spending, table  # noqa: F401
