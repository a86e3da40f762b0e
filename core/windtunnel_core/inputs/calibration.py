"""The file beside a suite that says how far its judge can be trusted."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from windtunnel_core.errors import InputError
from windtunnel_core.formats.text import read_text
from windtunnel_core.plan import CalibrationMark, Plan
from windtunnel_core.records import StoredDocument
from windtunnel_core.suite_file import SuiteFile

MAX_BYTES = 32 << 20


class Share(BaseModel):
    """A proportion with its interval."""

    estimate: float
    low: float
    high: float


class CalibrationCase(BaseModel):
    """One known answer, and what the judge made of it."""

    scenario: str
    name: str
    """A sample's id, or a sheet's row."""
    source: Literal["sample", "sheet"]
    expected: bool
    verdicts: list[bool | None]
    """One for each repeat that the judge answered. None is "cannot tell", or no usable reply."""


class CriterionCalibration(BaseModel):
    """How well the judge graded one criterion on known answers."""

    criterion: str
    scenarios: list[str]
    """Every scenario that has this exact criterion."""
    digest: str
    """The digest of the criterion and the judge together."""
    judge: str
    simulated: bool
    status: Literal["calibrated", "failed", "unproven"]
    reasons: list[str]
    accuracy: Share | None
    on_passes: Share | None
    on_fails: Share | None
    consistency: Share | None
    """How often two repeats on one case gave the same verdict."""
    cases: list[CalibrationCase]


class CalibrationFile(StoredDocument):
    """The contents of `SUITE.calibration.json`."""

    criteria: list[CriterionCalibration]


def calibration_path(file: SuiteFile) -> Path:
    return file.path.with_suffix(".calibration.json")


def read_calibration(file: SuiteFile) -> list[CriterionCalibration]:
    path = calibration_path(file)
    if not path.exists():
        return []
    try:
        saved = CalibrationFile.model_validate_json(read_text(path, max_bytes=MAX_BYTES))
    except ValidationError:
        what = "it is damaged, or was written by a newer Windtunnel"
        raise InputError(what, "restore it, or remove it and run `windtunnel calibrate`", path) from None
    if saved.format > CalibrationFile.model_fields["format"].default:
        raise InputError("it was written by a newer Windtunnel", "upgrade Windtunnel, or remove it", path)
    return saved.criteria


def write_calibration(file: SuiteFile, criteria: list[CriterionCalibration]) -> None:
    path = calibration_path(file)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(CalibrationFile(criteria=criteria).model_dump_json(indent=2).encode() + b"\n")
    draft.replace(path)


def calibration_marks(plan: Plan, saved: list[CriterionCalibration]) -> dict[str, dict[str, CalibrationMark]]:
    """Return each judged criterion's calibration status, for `Plan.calibration`."""

    def mark(scenario: str, criterion: str, digest: str) -> CalibrationMark:
        if current := next((item for item in saved if item.digest == digest), None):
            return "never" if current.status == "unproven" else current.status
        earlier = any(item.criterion == criterion and scenario in item.scenarios for item in saved)
        return "stale" if earlier else "never"

    marks = {
        scenario: {
            item.id: mark(scenario, item.id, key) for key, item in items.items() if item.graded_by == "judge"
        }
        for scenario, items in plan.criteria.items()
    }
    return {scenario: own for scenario, own in marks.items() if own}
