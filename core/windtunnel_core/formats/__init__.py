"""Read text, YAML, JSON and CSV files within limits."""
