"""The fitted model: its file, its scores, its description and its exports."""
