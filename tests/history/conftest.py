import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class Webhook(HTTPServer):
    """Records what is posted to it, by path. The paths in `refusing` answer with an error."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received, self.refusing = [], set()

    def url(self, secret="s3cr3t-token"):
        return f"json://127.0.0.1:{self.server_port}/{secret}"

    def titles(self, secret="s3cr3t-token"):
        return [body["title"] for path, body in self.received if path == secret]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, body = self.path.strip("/"), self.rfile.read(int(self.headers["Content-Length"]))
        if path not in self.server.refusing:
            self.server.received.append((path, json.loads(body)))
        self.send_response(500 if path in self.server.refusing else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    """A webhook on loopback, which every home opened in the test is set to notify."""
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ASCEND_ASSETS_NOTIFY__URLS", server.url())
        yield server
        server.shutdown()
