"""Criteria that a model grades, blind to the arm."""
