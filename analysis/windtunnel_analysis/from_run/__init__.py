"""Turn a stored run into the plain data that the analysis reads."""
