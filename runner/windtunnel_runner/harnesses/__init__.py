"""The agents that Windtunnel drives: one file for each, and `registry` to find them by name."""
