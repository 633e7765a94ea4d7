"""Exact logistic regression, by passes that each give the loss and its derivatives."""
