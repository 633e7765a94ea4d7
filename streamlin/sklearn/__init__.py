"""streamlin's classifiers as scikit-learn estimators."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401  (new in 1.6)
except ImportError as error:
    raise ImportError("streamlin.sklearn needs scikit-learn 1.6 or later: pip install 'streamlin[sklearn]'") from error

from streamlin.sklearn.estimators import (
    LeastSquaresClassifier,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    Perceptron,
)

__all__ = ["LeastSquaresClassifier", "LinearDiscriminantAnalysis", "LogisticRegression", "Perceptron"]
