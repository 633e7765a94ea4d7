"""One module a method: which passes to run, and how to solve what they gather."""
