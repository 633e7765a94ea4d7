"""streamlin beside its peers, as whole processes: `python -m bench --help`."""
