"""Drive a state over a source, on threads or on Dask, within a memory budget and with checkpoints."""
