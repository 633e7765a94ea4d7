"""The Python interface: `fit`, `load`, `Model` and `Trainer`."""
