"""From Arrow batches to blocks."""
