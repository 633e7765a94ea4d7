"""Linear algebra and optimisers. They see matrices and derivatives, never data."""
