"""Numba loops over plain arrays. No other package imports Numba."""
