"""Criteria that a model grades without knowing the arm. Start at `judge.py`."""
