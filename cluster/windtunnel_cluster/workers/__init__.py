"""The Ray actors of a run, and how jobs reach them."""
