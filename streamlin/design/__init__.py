"""What each column is for, which terms a model has, and where each feature lies in an array."""
