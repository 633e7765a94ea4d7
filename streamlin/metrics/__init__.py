"""How well a model does on labelled rows, gathered in one scan."""
