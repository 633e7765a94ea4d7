"""`--terms auto`: choosing curves and products by their evidence on a sample of the training rows."""
