"""Criteria that code decides, grouped by what they look at.

Each kind is a field of `Criterion` and a function of the same name here, which `grade.py` calls.
"""
