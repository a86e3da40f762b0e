import pytest

from tests.support.gateway_session import APIS, request_for
from windtunnel_runner.gateway.protocols.base import ParseCache


def test_only_items_that_differ_from_the_last_time_are_worked_on():
    seen, cache = [], ParseCache()

    def work(item):
        seen.append(item["n"])
        return -item["n"]

    for numbers in ([1, 2], [1, 2, 3], [1, 9, 3], [1]):
        assert cache(work, [{"n": n} for n in numbers]) == [-n for n in numbers]
    assert seen == [1, 2, 3, 9]


@pytest.mark.parametrize("protocol", APIS)
def test_a_history_that_was_rewritten_is_read_afresh(protocol):
    api, cache = APIS[protocol], ParseCache()
    bodies = [request_for(protocol, "m", prompt=prompt)[1] for prompt in ("One.", "One.", "Two.")]
    requests = [api.parse_request(body, cache) for body in bodies]
    assert requests == [api.parse_request(body) for body in bodies]
    assert requests[0].messages[-1] is requests[1].messages[-1]
