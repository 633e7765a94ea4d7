"""glum's logistic regression in memory, on scaled input, with the penalty that streamlin defaults to."""

import sys

from glum import GeneralizedLinearRegressor

from bench.peers.common import answer, load, standardize

if __name__ == "__main__":
    x, y = load(sys.argv[1])
    scaling = standardize(x)
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / len(y), l1_ratio=0, solver="irls-ls", copy_X=False
    ).fit(x, y)
    answer(model.coef_, model.intercept_, *scaling, passes=int(model.n_iter_))
