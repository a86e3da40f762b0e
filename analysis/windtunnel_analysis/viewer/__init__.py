"""A run's trials as web pages, served on loopback."""
