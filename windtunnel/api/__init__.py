"""The functions and classes that `windtunnel` exports, and what the commands call."""
