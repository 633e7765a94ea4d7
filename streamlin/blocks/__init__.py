"""Encoded rows, and their products with vectors and with themselves."""
