import numpy as np
import pytest
from scipy.special import expit, logit

from streamlin.solvers import newton
from streamlin.solvers.ridge import Ridge
from streamlin.solvers.search import Evaluation, Problem, Search


@pytest.mark.parametrize("offset", [-0.02, 0.02])
def test_the_bound_on_the_distance_is_reached_by_the_intercept_of_a_rare_class(offset):
    """There the Hessian changes by the whole factor e^m, and the optimum is the logit of the share."""
    rows, positives, none = 1e9, 1e6, np.zeros(1)
    optimum = logit(positives / rows)
    start, share = np.array([optimum + offset]), expit(optimum + offset)
    curvature, loss = rows * share * (1 - share), rows * np.logaddexp(0, start[0]) - positives * start[0]
    found = Evaluation(loss, np.array([rows * share - positives]), np.array([[curvature]]))
    problem = Problem(
        l1=none,
        ridge=Ridge(none),
        tolerance=0.1,
        bound_log_odds_change=lambda move: abs(move[0]),
        is_log_odds=np.ones(1, bool),
    )
    search = newton.advance(Search(start), problem, found)
    assert search.distance == pytest.approx(abs(search.trial[0] - optimum) * np.sqrt(curvature), rel=0.02)
    assert search.status == "running"
