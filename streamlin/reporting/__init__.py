"""Models and results for people: text, JSON and HTML."""
