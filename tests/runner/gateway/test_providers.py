import subprocess
import sys

import pytest

from windtunnel_core.errors import InputError
from windtunnel_core.suite.target import ModelAccess, Price
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.prices import cost_of, price_of
from windtunnel_runner.gateway.providers import check_access, helper_access, route_to


@pytest.mark.parametrize(
    ("fields", "environ", "message"),
    [
        ({"model": "openai/gpt-4o"}, {"OPENAI_API_KEY": " "}, "OPENAI_API_KEY is not set"),
        ({"model": "anthropic/a"}, {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/"}, "ANTHROPIC_API_KEY"),
        ({"model": "gemini/a", "key_env": "MINE"}, {"GEMINI_API_KEY": "k"}, "MINE is not set"),
        ({"model": "gpt-4o"}, {}, "PROVIDER/NAME"),
        ({"model": "openai/a", "base_url": "localhost:8080"}, {}, "not an HTTP address"),
        ({"model": "openai/a", "base_url": "http://[:x"}, {}, "not an HTTP address"),
        ({"model": "openai/a"}, {"OPENAI_API_KEY": "a\nb"}, "line break"),
    ],
)
def test_a_model_that_cannot_be_called_is_refused_with_its_fix(fields, environ, message):
    with pytest.raises(InputError, match=message):
        check_access(ModelAccess(**fields), environ)


def test_a_local_server_needs_no_key_and_checking_imports_nothing_slow():
    program = """
import sys
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.providers import check_access
from windtunnel_runner.gateway.prices import price_of
for name in ("openai/gpt-4o", "anthropic/a", "gemini/a", "scripted/a.yaml"):
    model = ModelAccess(model=name, base_url="http://127.0.0.1:1")
    check_access(model, {})
    price_of(model)
print({"litellm", "aiohttp"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("url", ["http://h", "http://h/", "http://h/v1", "http://h/v1/messages"])
def test_anthropics_base_url_is_read_as_people_write_it(url):
    assert route_to(ModelAccess(model="anthropic/a"), {"ANTHROPIC_BASE_URL": url}).base_url == "http://h/v1"


def test_a_helper_of_another_provider_never_gets_the_main_models_key():
    main = ModelAccess(model="openai/a", base_url="http://h/v1", key_env="MINE")
    assert route_to(helper_access(main, "small"), {"MINE": "k"}).key == "k"
    assert route_to(helper_access(main, "anthropic/small"), {"MINE": "k"}).key is None


def test_secrets_cover_keys_passwords_and_cloud_credentials():
    environ = {"OPENAI_API_KEY": "key\n", "AWS_SECRET_ACCESS_KEY": "aws", "AWS_REGION": "us-east-1"}
    proxied = ModelAccess(model="openai/a", base_url="http://me:password@h/v1")
    assert set(route_to(proxied, environ).secrets) == {"key", "password"}
    assert set(route_to(ModelAccess(model="bedrock/a"), environ).secrets) == {"aws"}


def test_prices_come_from_the_suite_or_the_table_and_are_otherwise_unknown():
    own = Price(input=1, output=2)
    assert price_of(ModelAccess(model="openai/gpt-4o", price=own)) == own
    listed = price_of(ModelAccess(model="anthropic/claude-sonnet-4-6"))
    assert 0 < listed.cache_read < listed.input < listed.cache_write < listed.output
    tiered = ModelAccess(model="gemini/gemini-2.5-pro")
    assert price_of(tiered, 200_000).input == price_of(tiered).input < price_of(tiered, 200_001).input
    for name in ("openai/my-own", "ollama/gpt-4o", "scripted/gpt-4o"):
        assert price_of(ModelAccess(model=name)) is None


def test_an_hour_long_cache_write_costs_twice_the_input_price():
    usage = Usage(input=0, cache_read=0, cache_write=100_000, cache_write_1h=40_000, output=0)
    listed = ModelAccess(model="anthropic/claude-sonnet-4-6")
    assert cost_of(listed, usage) == pytest.approx(0.06 * 3.75 + 0.04 * 6)
    own = ModelAccess(model="anthropic/mine", price=Price(input=10, output=50, cache_write=12.5))
    assert cost_of(own, usage + usage) == pytest.approx(0.12 * 12.5 + 0.08 * 20)
    stated = own.model_copy(update={"price": Price(input=10, output=50, cache_write_1h=30)})
    assert cost_of(stated, usage) == pytest.approx(0.06 * 10 + 0.04 * 30)
