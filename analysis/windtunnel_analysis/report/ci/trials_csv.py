"""One row for each trial, for a spreadsheet and for `analyze` to read back."""

import codecs
import csv
import io
import json
from collections.abc import Iterator, Sequence

from windtunnel_analysis.report.blocks import one_line
from windtunnel_analysis.tables import exported
from windtunnel_analysis.tables.exported import MEASURES, PLACE, TIMES
from windtunnel_analysis.tables.file import as_text
from windtunnel_analysis.tables.rows import DOT_OR_THOUSANDS
from windtunnel_analysis.trials import Design, Observation

LONGEST_DETAIL = 300
HEADER = (
    *(
        "trial",
        "stage",
        "target",
        "scenario",
        "profile",
        "repeat",
        "passed",
        "outcome",
        "simulated",
        "tokens",
    ),
    *(*MEASURES, "cause", "detail", "grades", "extensions", *PLACE, *TIMES),
    *("discarded", "retried", "models_served", exported.COLUMN),
)


def render_csv(trials: Sequence[Observation], design: Design, *, simulated: bool) -> bytes:
    """`simulated` is the report's."""
    return _encoded(_rows(trials, design, simulated))


def render_no_csv() -> bytes:
    return _encoded(iter(()))


def _rows(trials: Sequence[Observation], design: Design, simulated: bool) -> Iterator[dict[str, object]]:
    # As in the report: where the records do not show which part was scripted, all of it is labelled.
    records_tell = any(trial.simulated for trial in trials)
    for trial in trials:
        row: dict[str, object] = {
            "stage": trial.stage,
            "target": trial.target,
            "scenario": trial.scenario,
            "profile": trial.profile,
            "repeat": trial.repeat,
            "passed": None if trial.passed is None else int(trial.passed),
            "outcome": trial.outcome.value,
            "simulated": trial.simulated if records_tell and trial.record else simulated,
            "tokens": _tokens(trial.tokens),
            "detail": _detail(trial),
            "grades": _json(dict(trial.grades)) if trial.grades else None,
            "discarded": " ".join(trial.discarded),
            "retried": trial.was_retried if trial.record else None,
            "models_served": _json(trial.served) if trial.served else None,
            exported.COLUMN: _json(exported.Settings.of(trial, design).model_dump(exclude_defaults=True)),
        }
        if record := trial.record:
            row |= {"trial": record.trial.id, "cause": record.cause.value}
            installed = record.trial.extensions
            row["extensions"] = " ".join(
                design.profiles.get(trial.profile, ()) if installed is None else installed
            )
            row |= {name: getattr(record.environment, name) for name in PLACE}
            row |= {name: getattr(record, name).isoformat() for name in TIMES}
        if activity := trial.activity:
            row |= {name: getattr(activity, name) for name in MEASURES}
        yield row


def _tokens(tokens: float | None) -> str | None:
    if tokens is None:
        return None
    text = str(int(tokens) if tokens == int(tokens) else tokens)
    return f"{text}0" if DOT_OR_THOUSANDS.fullmatch(text) else text


def _detail(trial: Observation) -> str:
    """Why it did not pass."""
    faults = (
        f"{name}: {grade.explanation}" for name, grade in trial.stored_grades.items() if not grade.passed
    )
    text = (trial.record and trial.record.detail) or next(faults, "")
    return text if len(text) <= LONGEST_DETAIL else f"{text[: LONGEST_DETAIL - 3]}..."


def _json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return (
        text
        if one_line(text) == text
        else json.dumps(value, separators=(",", ":")).replace("\x7f", r"\u007f")
    )


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return as_text(one_line(value))
    return "" if value is None else str(value)


def _encoded(rows: Iterator[dict[str, object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(HEADER)
    writer.writerows([_cell(row.get(column)) for column in HEADER] for row in rows)
    data = text.getvalue().encode()
    # Without a byte order mark, Excel takes UTF-8 for the system's code page. With one, scripts may trip.
    return data if data.isascii() else codecs.BOM_UTF8 + data
