"""Which provider and models `init` picks, and that none of the models that we name is retired."""

import os
import re
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from tests.support.command_in_process import windtunnel
from tests.support.suites import SKILL, write_files
from windtunnel_authoring.doctor.keys import check_default_keys
from windtunnel_authoring.init.providers import providers_in
from windtunnel_core.errors import InputError
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.gateway.prices import model_entry, price_of
from windtunnel_runner.gateway.providers import check_access

ROOT = Path(__file__).parents[3]
SECRET = "dummy-secret-that-is-never-written"
EVALS = {"evals": [{"id": 1, "prompt": "What is the word?", "assertions": ["Gives the right word"]}]}


def is_retired(model):
    day = model_entry(model).get("deprecation_date")
    return bool(day) and date.fromisoformat(day) <= datetime.now(UTC).date()


def test_the_table_marks_retired_models():
    assert is_retired("openai/gpt-5-codex") and not is_retired("openai/our-own-model")


@pytest.mark.parametrize("region", ["", "us-west-2", "eu-central-1", "ap-south-1"])
def test_every_default_is_a_living_model_with_a_price_and_tools(region):
    for provider, _ in providers_in({"AWS_REGION": region}):
        for model in (provider.model, provider.judge):
            assert not is_retired(model), model
            assert price_of(ModelAccess(model=model)), model
            assert model_entry(model)["supports_function_calling"], model


def test_the_manual_and_the_examples_name_no_retired_model():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.y*ml")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    names = set(re.findall(r"\b(?:openai|anthropic|gemini|bedrock|vertex_ai|azure)/[\w.:@-]*\w", text))
    assert "anthropic/claude-sonnet-4-6" in names
    assert [name for name in names if is_retired(name)] == []


@pytest.fixture
def init(tmp_path, monkeypatch):
    """Runs `init` with only the given provider variables, and gives the suite and what was printed."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC", "OPEN", "GEMINI", "GOOGLE", "AWS", "AZURE", "VERTEX", "CL")):
            monkeypatch.delenv(name)
    write_files(tmp_path, {"word/SKILL.md": SKILL, "word/evals/evals.json": EVALS})
    monkeypatch.chdir(tmp_path)

    def run(environ):
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        code, out, err = windtunnel("init")
        assert code == 0, err
        assert SECRET not in out + err + (tmp_path / "windtunnel.yaml").read_text()
        return load_suite(tmp_path).suite, out + err

    return run


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({"GEMINI_API_KEY": SECRET}, {"model": "gemini/gemini-3.8-flash"}),
        (
            {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", "OPENAI_API_KEY": SECRET},
            {"model": "bedrock/eu.anthropic.claude-sonnet-4-6", "params": {"aws_region_name": "eu-west-1"}},
        ),
        (
            {"CLAUDE_CODE_USE_BEDROCK": "true", "ANTHROPIC_MODEL": "us.anthropic.claude-sonnet-5[1m]"},
            {"model": "bedrock/us.anthropic.claude-sonnet-5"},
        ),
        ({"AWS_BEARER_TOKEN_BEDROCK": SECRET}, {"model": "bedrock/global.anthropic.claude-sonnet-4-6"}),
        (
            {"AWS_PROFILE": "work", "AWS_DEFAULT_REGION": "us-east-2"},
            {"model": "bedrock/us.anthropic.claude-sonnet-4-6", "params": {"aws_region_name": "us-east-2"}},
        ),
        (
            {"AWS_ACCESS_KEY_ID": SECRET, "CLAUDE_CODE_USE_BEDROCK": "0", "OPENAI_API_KEY": SECRET},
            {"model": "openai/gpt-5.5"},
        ),
        (
            {
                "CLAUDE_CODE_USE_VERTEX": "1",
                "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
                "CLOUD_ML_REGION": "us-east5",
            },
            {
                "model": "vertex_ai/claude-sonnet-4-6",
                "params": {"vertex_project": "shop", "vertex_location": "us-east5"},
            },
        ),
        (
            {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_CLOUD_PROJECT": "shop", "GOOGLE_API_KEY": SECRET},
            {
                "model": "vertex_ai/gemini-3.8-flash",
                "params": {"vertex_project": "shop", "vertex_location": "global"},
            },
        ),
        ({"OPENROUTER_API_KEY": SECRET}, {"model": "openrouter/deepseek/deepseek-v4-pro"}),
        ({"OPENROUTER_API_KEY": SECRET, "OPENAI_API_KEY": SECRET}, {"model": "openai/gpt-5.5"}),
        ({"AZURE_API_KEY": SECRET, "AZURE_API_BASE": "https://shop.example"}, {"model": "azure/gpt-5.5"}),
        (
            {
                "AZURE_OPENAI_API_KEY": SECRET,
                "AZURE_OPENAI_ENDPOINT": f"https://shop.example/openai/v1/?api-key={SECRET}",
                "AZURE_OPENAI_DEPLOYMENT": "coder",
            },
            {"model": "azure/coder", "base_url": "https://shop.example", "key_env": "AZURE_OPENAI_API_KEY"},
        ),
        (
            {"ANTHROPIC_FOUNDRY_RESOURCE": "shop", "ANTHROPIC_FOUNDRY_API_KEY": SECRET},
            {
                "model": "azure_ai/claude-sonnet-5-5",
                "base_url": "https://shop.services.ai.azure.com/anthropic",
                "key_env": "ANTHROPIC_FOUNDRY_API_KEY",
            },
        ),
    ],
)
def test_the_target_and_the_judge_follow_the_environment(init, environ, expected):
    suite, said = init(environ)
    place = {"base_url": None, "key_env": None, "params": {}} | expected
    assert suite.targets[0].model_dump(include=set(place)) == place
    assert suite.judge.model.partition("/")[0] == place.pop("model").partition("/")[0]
    assert suite.judge.model_dump(include=set(place)) == place
    assert "No key" not in said and "No endpoint" not in said and "ANTHROPIC_MODEL" not in said
    assert "Next:\n  windtunnel doctor --live windtunnel.yaml\n" in said


@pytest.mark.parametrize(
    ("environ", "words"),
    [
        ({"AZURE_OPENAI_API_KEY": SECRET}, "No endpoint was found: set AZURE_API_BASE"),
        ({"ANTHROPIC_FOUNDRY_API_KEY": SECRET}, "No endpoint was found: set AZURE_AI_API_BASE"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_MODEL": "opus"}, "ANTHROPIC_MODEL names opus, but"),
        ({"ANTHROPIC_API_KEY": SECRET, "ANTHROPIC_MODEL": "claude-opus-5"}, "names claude-opus-5, but"),
    ],
)
def test_it_says_which_settings_are_missing_or_unused(init, environ, words):
    assert words in " ".join(init(environ)[1].split())


def test_without_a_key_it_says_what_works_in_place_of_a_login(init):
    _, said = init({"AWS_ACCESS_KEY_ID": SECRET, "AWS_ENDPOINT_URL": "http://127.0.0.1:9000"})
    assert "doctor --live" not in said
    with pytest.raises(InputError) as refusal:
        check_access(ModelAccess(model="openai/gpt-5.5"), {})
    for text in (said, str(refusal.value), next(check_default_keys({})).fix):
        for words in ("Subscription logins", "editors' accounts", "Bedrock, Vertex, Azure", "local server"):
            assert words in " ".join(text.split())
