"""From Arrow batches to blocks: what each column is for, and where each feature lives."""
