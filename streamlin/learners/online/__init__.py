"""SGD and the perceptron, which take a step for each row."""
