"""One pass of scikit-learn's `partial_fit` on scaled batches: FILE sgd|perceptron."""

import sys

from sklearn.linear_model import Perceptron, SGDClassifier

from bench.peers.common import answer, one_online_pass

# The rows are in random order already, so shuffling would only cost time.
MODELS = {"sgd": SGDClassifier(loss="log_loss", average=True, shuffle=False), "perceptron": Perceptron(shuffle=False)}

if __name__ == "__main__":
    model = MODELS[sys.argv[2]]
    scaling = one_online_pass(sys.argv[1], model.partial_fit)
    answer(model.coef_, model.intercept_, *scaling)
