"""`doctor`: check that this machine can carry out a run."""
