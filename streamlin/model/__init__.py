"""A fitted model: what it holds, how it scores a block, and what can be inferred from it."""
