"""What a fit would make of some data, judged from its footers and a bounded sample."""
