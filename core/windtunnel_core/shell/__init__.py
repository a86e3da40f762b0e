"""Tell which programs a shell command runs, as against those that it only mentions."""
