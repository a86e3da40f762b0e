from ipaddress import ip_address

import pytest

from windtunnel_core.suite.environment import AllowedHosts
from windtunnel_runner.gateway.proxy.policy import Destination, allows_address, allows_name, outbound_proxy

INTERNAL = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16
192.0.0.192 224.0.0.1 :: ::1 fe80::1 fd00:ec2::254 ::ffff:127.0.0.1 ::ffff:169.254.169.254 ::ffff:100.64.0.1
64:ff9b::a00:1 2002:a00:1::"""
API = Destination("api.example.com", 443)


@pytest.mark.parametrize("address", [ip_address(text) for text in INTERNAL.split()], ids=str)
def test_an_internal_address_needs_an_exact_entry(address):
    assert not allows_address("open", API, address)
    assert not allows_address(AllowedHosts(allow=["*.example.com"]), API, address)
    assert allows_address(AllowedHosts(allow=["api.example.com"]), API, address)
    assert allows_address(AllowedHosts(allow=[str(address)]), Destination(str(address), 80), address)


@pytest.mark.parametrize(
    "address", list(map(ip_address, ["93.184.216.34", "2606:4700::1", "64:ff9b::5db8:d822"]))
)
def test_a_public_address_needs_only_its_name_allowed(address):
    assert allows_address("open", API, address)
    assert allows_address(AllowedHosts(allow=["*.example.com"]), API, address)
    assert not allows_address("none", API, address)


@pytest.mark.parametrize(
    ("entry", "host", "port", "allowed"),
    [
        ("Example.com", "example.com", 8443, True),
        ("example.com", "a.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("example.com:8443", "example.com", 8443, True),
        ("example.com:8443", "example.com", 443, False),
        ("[::1]:80", "::1", 80, True),
        ("[::1]:80", "::1", 81, False),
    ],
)
def test_entries_match_by_host_and_port(entry, host, port, allowed):
    assert allows_name(AllowedHosts(allow=[entry]), Destination(host, port)) == allowed


def test_the_workers_own_proxy_follows_its_variables():
    environ = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": ".corp.example, 10.0.0.0/8"}
    assert outbound_proxy("https://example.com/v1", environ) == "http://proxy.example:3128"
    for url in ("http://example.com", "https://a.corp.example", "https://10.1.1.1", "https://127.0.0.1:1"):
        assert outbound_proxy(url, environ) is None
