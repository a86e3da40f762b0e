"""Compute the rows of a report: comparisons, totals, diagnoses and warnings. None changes a verdict."""
