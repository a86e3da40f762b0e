"""A scenario's services, through whole attempts."""

import json

import pytest

from tests.support import attempts
from tests.support.attempts import needs_bubblewrap, run_trials
from tests.support.kubernetes_cluster import DEBIAN, InNamespace, require_images
from tests.support.suites import plan_of, scenario, trials_of, write_suite
from windtunnel_core.errors import InputError
from windtunnel_core.inputs.gather import gather
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.trial import services

SERVER = """
import json, os, socket
orders = json.load(open("state.json"))
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    with server.accept()[0] as client:
        print("a long line of the log " * 5000, flush=True)
        if order := client.recv(100).decode():
            orders.append(order)
            with open("state.json", "w") as file:
                json.dump(orders, file)
            client.sendall(" ".join(orders).encode())
"""
FILES = {"orders/server.py": SERVER, "orders/state.json": ["seed"]}
ORDERS = {"root": "orders", "run": "python3 server.py", "port": 8080, "export": "cat state.json"}


def order(text):
    connect = "s = socket.create_connection((os.environ['ORDERS_HOST'], os.environ['ORDERS_PORT']))"
    return f"python3 -c \"import os, socket; {connect}; s.send(b'{text}'); print(s.recv(999).decode())\""


def suite_with(folder, service, *, shell="true", repeats=1, **fields):
    scenarios = [scenario(services={"orders": service}, **fields)]
    script = {"steps": [{"shell": shell}]}
    return write_suite(folder, scenarios=scenarios, script=script, files=FILES, repeats=repeats)


class EveryKind:
    async def test_each_trial_has_a_fresh_service_from_setup_to_criteria(self, tmp_path):
        criteria = [
            {"id": "live", "run": f"{order('check')} | grep -x 'seed setup agent check'"},
            {"id": "state", "service_state": {"service": "orders", "equals": ["seed", "setup", "agent"]}},
        ]
        shell = f'{order("agent")}; echo "[$ORDERS_URL]"; ls -A; sleep 600 &'
        folder = suite_with(
            tmp_path, ORDERS, shell=shell, repeats=2, setup=[order("setup")], criteria=criteria
        )
        ran = await run_trials(folder, profile="baseline")
        results = ran.results("baseline")
        assert [result.outcome for result in results] == [Outcome.PASSED] * 2, results[0].record.detail
        for result in results:
            assert json.loads(ran.artifact(result, "services.json")) == {
                "orders": '["seed", "setup", "agent"]'
            }
            assert "[http://127.0.0.1:" in ran.tool_output(result)
            assert "state.json" not in ran.tool_output(result)

    async def test_a_service_that_cannot_start_is_reported_with_its_output(self, tmp_path):
        ran = await run_trials(
            suite_with(tmp_path, {"run": "echo no schema >&2; exit 3"}), profile="baseline"
        )
        record = ran.result().record
        assert record.cause is Cause.SETUP_FAILED
        assert record.detail == "in one, the service orders exited with 3 before it was ready: no schema"


class TestInProcess(EveryKind):
    @pytest.fixture(autouse=True)
    def _kind(self, monkeypatch):
        monkeypatch.setattr(attempts, "open_kind", lambda name, private: open_kind("process"))


@pytest.mark.cluster
class TestInPods(InNamespace, EveryKind):
    @pytest.fixture
    def settings(self):
        require_images(DEBIAN)
        return {"image": DEBIAN}

    @pytest.fixture(autouse=True)
    def _kind(self, monkeypatch, kind):
        monkeypatch.setattr(attempts, "open_kind", lambda name, private: kind)


@needs_bubblewrap
class TestInLocal(EveryKind):
    @pytest.mark.parametrize(
        ("service", "detail"),
        [
            ({"run": "sleep 600", "ready_timeout_s": 0.5}, "nothing listens on its $PORT, 18080"),
            ({"run": "sleep 600", "ready": "false", "ready_timeout_s": 0.5}, "was not ready after 0.5 s"),
            ({"run": "true", "ready": "true", "export": "cat gone"}, "export that exited with 1: cat: gone"),
            ({"run": "true", "ready": "true", "export": "head -c 2000000 /dev/zero"}, "more than 1 MiB"),
            ({"run": {"windows": "serve.exe"}}, "lacks a command for linux"),
        ],
    )
    async def test_a_faulty_service_is_never_the_agents_failure(self, tmp_path, monkeypatch, service, detail):
        monkeypatch.setattr(services, "MAX_EXPORT_BYTES", 1 << 20)
        result = (await run_trials(suite_with(tmp_path, service), profile="baseline")).result()
        assert result.record.cause is Cause.SETUP_FAILED
        assert detail in result.record.detail

    async def test_a_service_past_a_limit_is_never_the_agents_failure(self, tmp_path):
        service = {"run": "head -c 4000000 /dev/zero > big"}
        folder = suite_with(tmp_path, service, resources={"disk_mb": 1})
        record = (await run_trials(folder, profile="baseline")).result().record
        assert record.cause is Cause.SETUP_FAILED
        assert "resources.disk_mb" in record.detail

    async def test_a_service_may_go_to_the_background_and_use_an_earlier_one(self, tmp_path):
        front = {
            "run": f"({order('$WORD')} > heard; : > up) &",
            "ready": "test -e up",
            "export": "cat heard",
            "env": {"WORD": "front"},
        }
        scenarios = [scenario(services={"orders": ORDERS, "Shop-Front": front})]
        ran = await run_trials(write_suite(tmp_path, scenarios=scenarios, files=FILES), profile="baseline")
        assert json.loads(ran.artifact(ran.result(), "services.json"))["Shop-Front"] == "seed front\n"

    async def test_an_mcp_server_learns_the_address(self, tmp_path):
        start = f"{order('mcp')} >&2 || exit; exec python3 server.py"
        config = {"mcpServers": {"shop": {"command": "sh", "args": ["start.sh"]}}}
        files = FILES | {"mcp/.mcp.json": config, "mcp/start.sh": start, "mcp/server.py": MCP_SERVER}
        extensions = {"shop": {"mcp": "mcp/.mcp.json", "root": "mcp"}}
        scenarios = [scenario(services={"orders": ORDERS})]
        script = {"steps": [{"shell": "true"}]}
        folder = write_suite(tmp_path, scenarios=scenarios, files=files, extensions=extensions, script=script)
        ran = await run_trials(folder, profile="shop")
        result = ran.result("shop")
        assert result.record.cause is Cause.FINISHED, result.record.detail
        assert json.loads(ran.artifact(result, "services.json")) == {"orders": '["seed", "mcp"]'}


MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": [{"name": "buy", "description": "Buy.", "inputSchema": {"type": "object"}}]}
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        about = {"name": "shop", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_a_root_counts_in_the_trial_id_by_content_and_not_by_path(tmp_path):
    def ids(name, root, text):
        scenarios = [scenario(services={"orders": ORDERS | {"root": root}})]
        plan = plan_of(tmp_path / name, scenarios=scenarios, files={f"{root}/state.json": text})
        return {trial.id for trial in trials_of(plan)}

    assert ids("a", "orders", "[]") == ids("b", "moved", "[]")
    assert ids("a", "orders", "[]").isdisjoint(ids("c", "orders", "[1]"))


def test_a_root_is_left_out_of_a_workspace_around_it(tmp_path):
    scenarios = [scenario(workspace="project", services={"orders": ORDERS | {"root": "project/fake"}})]
    files = {"project/app.py": "", "project/fake/state.json": "[]"}
    gathered = gather(load_suite(write_suite(tmp_path, scenarios=scenarios, files=files)))
    assert list(gathered.inputs[gathered.plan.inputs.workspaces["one"]]) == ["app.py"]
    assert tmp_path / "project/fake" in gathered.private


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": ORDERS, "b": ORDERS}, "a and b both use port 8080"),
        ({"a-b": {"run": "x"}, "A_B": {"run": "x"}}, "would both set A_B_URL"),
        ({"1st": ORDERS}, "not a usable name"),
        ({"a": ORDERS | {"port": 80}}, "1024"),
        ({"a": ORDERS | {"root": "order"}}, "order does not exist"),
        ({"a": ORDERS | {"root": "."}}, "a folder of their own"),
        ({f"s{n}": {"run": "x"} for n in range(9)}, "at most 8"),
    ],
)
def test_a_bad_service_is_refused_with_its_line(tmp_path, given, message):
    with pytest.raises(InputError, match=message) as raised:
        plan_of(tmp_path, scenarios=[scenario(services=given)], files=FILES)
    assert raised.value.problems[0].line > 1
