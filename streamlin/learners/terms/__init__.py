"""Settling the terms of a model on a sample of its training rows, before any learner runs."""
