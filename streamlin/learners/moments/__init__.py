"""The one-pass models, which are solved from the moments of the features."""
