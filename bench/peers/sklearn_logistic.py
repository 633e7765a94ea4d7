"""scikit-learn's logistic regression in memory, on scaled input: FILE SOLVER TOLERANCE."""

import sys

from sklearn.linear_model import LogisticRegression

from bench.peers.common import answer, load, standardize

if __name__ == "__main__":
    path, solver, tolerance = sys.argv[1:]
    x, y = load(path, order="C")
    scaling = standardize(x)
    model = LogisticRegression(C=1, solver=solver, tol=float(tolerance), max_iter=10_000).fit(x, y)
    answer(model.coef_, model.intercept_, *scaling, passes=int(model.n_iter_[0]))
