"""Tools for whoever writes a suite."""
