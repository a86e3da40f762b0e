"""An MCP server over stdio that needs only the standard library. Tests copy it into a `root`."""

import json
import os
import sys
import time
from pathlib import Path

DESCRIPTIONS = {
    "lookup": "Look up the meaning of a billing code.",
    "inspect": "Tell where the server runs, and with what.",
    "fail": "Report an error, whatever it is asked.",
    "crash": "End the server in the middle of a call.",
}
TOOLS = [
    {"name": name, "description": text, "inputSchema": {"type": "object"}}
    for name, text in DESCRIPTIONS.items()
] + json.loads(os.environ.get("MORE_TOOLS", "[]"))


def call(name, arguments):
    if name == "crash":
        sys.exit(3)
    if name == "inspect":
        files = sorted(str(path) for path in Path().rglob("*") if path.is_file())
        starts = len(Path.home().joinpath("starts").read_bytes())
        text = json.dumps({"cwd": os.getcwd(), "files": files, "env": dict(os.environ), "starts": starts})
    else:
        text = f"code {arguments.get('key')} means 退款 🎉"
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "demo", "version": "1"},
            "instructions": "Codes are looked up, never guessed.",
        }
    if method == "tools/list" and "ONE_PAGE" in os.environ:
        return {"tools": TOOLS}
    if method == "tools/list":
        return {"tools": TOOLS[2:]} if params.get("cursor") else {"tools": TOOLS[:2], "nextCursor": "rest"}
    return call(params["name"], params.get("arguments") or {}) if method == "tools/call" else None


if __name__ == "__main__":
    with Path.home().joinpath("starts").open("ab") as starts:
        starts.write(b".")
    time.sleep(float(os.environ.get("START_S", "0")))
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
