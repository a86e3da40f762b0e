"""Windtunnel measures whether an extension helps a coding agent.

The names here and in `windtunnel.parts` are public. No other module is.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from windtunnel.api.regrade import regrade
    from windtunnel.api.results import Run, Trial, load_run
    from windtunnel.api.run import run
    from windtunnel.api.suite import Suite, load_suite
    from windtunnel_analysis.from_run.report import report
    from windtunnel_analysis.report.model import Report
    from windtunnel_analysis.tables.analyze import analyze
    from windtunnel_core.errors import AttemptError, InputError
    from windtunnel_core.outcomes import Outcome
    from windtunnel_core.records import Grade
    from windtunnel_core.trajectory import Trajectory
    from windtunnel_core.usage import Usage

__all__ = [
    "AttemptError",
    "Grade",
    "InputError",
    "Outcome",
    "Report",
    "Run",
    "Suite",
    "Trajectory",
    "Trial",
    "Usage",
    "analyze",
    "load_run",
    "load_suite",
    "regrade",
    "report",
    "run",
]

_HOMES = {
    "AttemptError": "windtunnel_core.errors",
    "Grade": "windtunnel_core.records",
    "InputError": "windtunnel_core.errors",
    "Outcome": "windtunnel_core.outcomes",
    "Report": "windtunnel_analysis.report.model",
    "Run": "windtunnel.api.results",
    "Suite": "windtunnel.api.suite",
    "Trajectory": "windtunnel_core.trajectory",
    "Trial": "windtunnel.api.results",
    "Usage": "windtunnel_core.usage",
    "analyze": "windtunnel_analysis.tables.analyze",
    "load_run": "windtunnel.api.results",
    "load_suite": "windtunnel.api.suite",
    "regrade": "windtunnel.api.regrade",
    "report": "windtunnel_analysis.from_run.report",
    "run": "windtunnel.api.run",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name):
        # Imported on first use, so that `windtunnel --help` waits for none of them.
        if name not in _HOMES:
            raise AttributeError(f"module 'windtunnel' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
