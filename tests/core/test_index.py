"""The index of a run on S3 saves reading, and never changes a result."""

from dataclasses import replace
from pathlib import Path

import pytest

import windtunnel
from windtunnel_core.history import Attempt
from windtunnel_core.outcomes import Cause
from windtunnel_core.store.index import INDEX_KEY
from windtunnel_core.store.run import RunStore, copy_run, open_store

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def store(bucket):
    store = RunStore.open(bucket)
    copy_run(open_store(str(STORED / "run")), store.store)
    return store


def attempts(history):
    return {trial: history.attempts(trial) for trial in history.trial_ids}


def first(history):
    trial = min(history.trial_ids)
    return trial, history.attempts(trial)[0]


def add_grade(store, history):
    trial, attempt = first(history)
    grade = next(grades[0] for found in attempts(history).values() for grades in found[0].grades.values())
    store.put_grades(trial, attempt.number, {"abc123": grade})


def test_a_finished_run_is_read_without_touching_its_trials(store, monkeypatch):
    whole = store.history()
    assert windtunnel.run(STORED / "suite", out=store.location, sandbox="process").complete
    keys, get, list_ = [], store.store.get, store.store.list
    monkeypatch.setattr(store.store, "get", lambda key: keys.append(key) or get(key))
    monkeypatch.setattr(store.store, "list", lambda key: keys.append(key) or list_(key))
    indexed = store.history()
    assert INDEX_KEY in keys
    assert not [key for key in keys if key.startswith("trials/")]
    assert attempts(indexed) == attempts(whole)
    assert (indexed.spend.tokens, indexed.preferences) == (whole.spend.tokens, whole.preferences)


def test_a_writer_that_has_not_ended_outdates_it(store):
    history = store.history()
    store.put_index(history)
    with store.changing():
        add_grade(store, history)
        assert "abc123" in first(store.history())[1].grades


def test_a_writer_that_began_before_it_was_made_outdates_it(store):
    with store.changing():
        history = store.history()
        add_grade(store, history)
    store.put_index(history)
    assert "abc123" in first(store.history())[1].grades


@pytest.mark.parametrize("told", ["nothing", "an error"])
def test_an_attempt_that_the_driver_was_unsure_of_is_read_from_the_store(store, told):
    history = store.history()
    trial, attempt = first(history)
    lost = replace(attempt, record=attempt.record.model_copy(update={"cause": Cause.WORKER_LOST}))
    history.add(trial, Attempt(attempt.number) if told == "nothing" else lost)
    store.put_index(history)
    assert first(store.history()) == (trial, attempt)


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda _: b"<html>"])
def test_a_damaged_index_is_passed_over(store, damage):
    history = store.history()
    store.put_index(history)
    store.store.replace(INDEX_KEY, damage(store.store.get(INDEX_KEY)))
    assert attempts(store.history()) == attempts(history)
