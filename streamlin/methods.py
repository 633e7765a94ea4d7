"""The table of methods: what each way of fitting needs, which options it honours, and what it yields.

A method is a model or, for logistic regression, one of its solvers. Other code asks this table and never tests a name.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Method:
    model: str  # as --model names it
    solver: str = "direct"  # as a report names it
    title: str
    # The package of `learners` that runs its passes.
    family: Literal["moments", "logistic", "online"]
    output: Literal["probabilities", "scores", "number"]
    # Of the options that not every method takes. "per_term" stands for --alpha per-term.
    honours: frozenset[str]
    # For the family "moments": the module whose `solve` turns them into coefficients.
    module: str = ""
    # Its default alpha is 1 / the total weight, and not 0.
    penalised_by_default: bool = False
    # It holds a square matrix of the features, however many there are.
    holds_matrix: bool = False
    # Its coefficients are log-odds at a maximum of the likelihood, so that they give odds ratios.
    fits_log_loss: bool = False
    why_no_probabilities: str = ""
    # What an online method reports of each row before it learns it.
    progressive_measure: str = ""

    @property
    def name(self) -> str:
        """Its key in the table."""
        return self.solver if "solver" in self.honours else self.model

    @property
    def has_numeric_target(self) -> bool:
        return self.output == "number"

    @property
    def is_one_pass(self) -> bool:
        """Whether it is solved from moments, which merge exactly."""
        return self.family == "moments"

    @property
    def is_online(self) -> bool:
        return self.family == "online"


_PENALTY = frozenset({"alpha", "l1_ratio", "standardize", "intercept"})
_STEPS = _PENALTY | {"class_weight", "learning_rate", "shuffle", "average", "half_life"}
_LOGISTIC = Method(
    model="logistic",
    solver="auto",
    title="Logistic regression",
    family="logistic",
    output="probabilities",
    honours=_PENALTY | {"solver", "class_weight", "tol", "per_term", "offset"},
    penalised_by_default=True,
    fits_log_loss=True,
)

METHODS = {
    "auto": replace(_LOGISTIC, honours=_LOGISTIC.honours | {"std_errors"}),
    "newton": replace(_LOGISTIC, solver="newton", honours=_LOGISTIC.honours | {"std_errors"}, holds_matrix=True),
    "lbfgs": replace(_LOGISTIC, solver="lbfgs"),
    "gd": replace(_LOGISTIC, solver="gd", honours=_LOGISTIC.honours | {"learning_rate"}),
    "sgd": replace(
        _LOGISTIC, solver="sgd", progressive_measure="log loss", family="online", honours=_STEPS | {"solver", "offset"}
    ),
    "lda": Method(
        model="lda",
        title="Linear discriminant analysis",
        family="moments",
        module="streamlin.learners.moments.discriminant",
        output="probabilities",
        honours=frozenset({"shrinkage", "class_weight", "half_life", "per_term"}),
        holds_matrix=True,
    ),
    "least-squares": Method(
        model="least-squares",
        title="Least-squares classifier",
        family="moments",
        module="streamlin.learners.moments.least_squares",
        output="scores",
        honours=_PENALTY | {"class_weight", "half_life", "per_term"},
        holds_matrix=True,
        why_no_probabilities="its outputs can leave [0, 1]. Use decision_function for its scores, or model='lda'",
    ),
    "perceptron": Method(
        model="perceptron",
        solver="perceptron",
        progressive_measure="error rate",
        title="Perceptron",
        family="online",
        output="scores",
        honours=_STEPS,
        why_no_probabilities="it learns only a side of a boundary. Use decision_function for its scores, or "
        "model='logistic'",
    ),
    "linear": Method(
        model="linear",
        title="Linear regression",
        family="moments",
        module="streamlin.learners.moments.least_squares",
        output="number",
        honours=_PENALTY | {"half_life", "per_term", "offset", "std_errors"},
        holds_matrix=True,
        why_no_probabilities="it predicts a number. Use predict",
    ),
}


def method_of(model: str, solver: str) -> Method:
    """A model with one way of fitting has its own line in the table, and any other has one for each solver."""
    return METHODS.get(model) or METHODS[solver]


def models() -> list[str]:
    return list(dict.fromkeys(method.model for method in METHODS.values()))


def solvers() -> list[str]:
    return [name for name, method in METHODS.items() if name != method.model]


def one_pass_models() -> list[str]:
    return [name for name, method in METHODS.items() if method.is_one_pass]


def is_honoured(option: str, method: Method) -> bool:
    """An option that no method lists is honoured by all."""
    return option in method.honours or not any(option in other.honours for other in METHODS.values())
