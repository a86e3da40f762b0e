"""Statistics, verdicts, diagnoses and reports.

Everything here is a pure function of results, except at the edges: `from_run`, `tables.file` and `viewer`.
The `report` package holds the shape of a report and its formats; `build_report` fills one in.
"""
