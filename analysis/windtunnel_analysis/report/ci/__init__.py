"""What a CI job takes from a run: a summary, JUnit XML and a CSV of trials."""
