"""dask-ml's logistic regression by L-BFGS on threads, with the scaled rows held in memory."""

import sys

import dask.array as da
from dask_ml.linear_model import LogisticRegression

from bench.peers.common import answer, load, standardize

CHUNK_ROWS = 262_144

if __name__ == "__main__":
    x, y = load(sys.argv[1], order="C")
    scaling = standardize(x)
    # The model would append this column again at every evaluation. A random name spares hashing the rows.
    x = da.from_array(x, chunks=(CHUNK_ROWS, -1), name=False)
    x = da.hstack([x, da.ones((len(y), 1), chunks=(CHUNK_ROWS, 1))]).rechunk({1: -1}).persist()
    model = LogisticRegression(solver="lbfgs", C=1, fit_intercept=False)
    model.fit(x, da.from_array(y, chunks=CHUNK_ROWS, name=False))
    answer(model.coef_[:-1], model.coef_[-1], *scaling, passes=None)
