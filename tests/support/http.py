"""A loopback HTTP server whose answers a test decides."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"content_length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve_http(handle):
    """Call `handle(request)` for every request, and yield the server's URL."""
    methods = {
        f"do_{verb}": lambda request: handle(request)
        for verb in ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD")
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Request,), methods)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
