"""A model run over a source: predictions and evaluations."""
