"""What streamlin is measured against: `python -m bench.peers.NAME FILE ...`, one process a run.

A peer that trains prints one JSON object: `passes`, and `coef` and `intercept` in raw units or its `objective`.
One that is judged on held-out rows saves its model instead, and `evaluate FILE MODEL` prints the `log_loss`.
"""
