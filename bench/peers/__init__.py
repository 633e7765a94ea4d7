"""What streamlin is measured against: `python -m bench.peers.NAME FILE ...`, one process a run.

A peer that trains prints one JSON object: `coef` and `intercept` in raw units, and `passes`.
"""
