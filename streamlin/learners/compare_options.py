"""The options of `compare`, apart from it so that the command line can list them without loading Numba."""

# Those of FitOptions that LDA, least squares, the perceptron and SGD all honour.
COMPARE_OPTIONS = (
    "target", "features", "terms", "exclude", "categorical", "hash", "hash_bits", "weight", "class_weight", "nulls",
    "seed", "where", "holdout", "group",
)  # fmt: skip
DEFAULT_HOLDOUT = 0.2
