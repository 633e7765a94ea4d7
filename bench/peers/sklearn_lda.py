"""scikit-learn's LDA in memory, by `lsqr`: its default solver takes an SVD of all the rows."""

import sys

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from bench.peers.common import answer, load, standardize

if __name__ == "__main__":
    x, y = load(sys.argv[1], order="C")
    scaling = standardize(x)
    model = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y)
    answer(model.coef_, model.intercept_, *scaling, passes=None)
