"""Folders as values: trees, archives, changes and globs."""
