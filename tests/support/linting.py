"""Lint small suites in this process, and serve the pages that they name."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.suites import write_files
from windtunnel_authoring.lint.command import lint_suite


def linted(folder, files=None, *, extensions=None, options=None, **lint):
    write_files(folder, {"windtunnel.yaml": {"extensions": extensions or {}, "lint": lint}, **(files or {})})
    return lint_suite(folder, **(options or {}))


def found(report):
    return [(Path(item.file).name, item.line, item.rule) for item in report.findings]


def rules(report):
    return [item.rule for item in report.findings]


def statuses(report):
    return [item.status for item in report.surfaces]


@contextmanager
def site(pages):
    """`pages` gives a status, and a body or a Location, by path. Yields its URL and the paths asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, text = pages.get(self.path, (404, ""))
            self.send_response(status)
            if 300 <= status < 400:
                self.send_header("Location", text)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
