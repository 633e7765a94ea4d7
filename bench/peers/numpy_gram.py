"""Least squares as one would write it by hand: `iter_batches`, and float64 XᵀX and XᵀY."""

import sys

import numpy as np

from bench.peers.common import answer, batches


def main(path: str, classes: int) -> None:
    gram = cross = counts = 0
    for x, y in batches(path):
        one_hot = np.eye(classes)[y]
        gram += x.T @ x
        cross += x.T @ one_hot
        counts += np.bincount(y, minlength=classes)
    mean = cross.sum(axis=1) / counts.sum()
    coef = np.linalg.solve(gram - counts.sum() * np.outer(mean, mean), cross - np.outer(mean, counts)).T
    answer(coef, counts / counts.sum(), mean)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
