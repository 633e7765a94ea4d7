"""The public face of a fitted model."""

from streamlin.model.fitted import Fitted


class Model:
    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
