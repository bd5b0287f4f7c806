"""Serving one folder's HTML pages on loopback, read-only, for as long as the process that started this."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class _Pages(SimpleHTTPRequestHandler):
    query = ""

    def send_head(self) -> Any:
        if (query := self.path.partition("?")[2]).startswith("home=") and query != self.query:
            advice = "Give each home its own reports.port. If the home has moved, remove ?home= from the link"
            return self.send_error(404, "This link is to the reports of another home", advice)
        path = Path(self.translate_path(self.path))
        page = (path / "index.html" if path.is_dir() else path).resolve()
        # Another site's name must not reach these pages by pointing at this address.
        is_local = self.headers.get("host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        if is_local and page.suffix == ".html" and page.is_file() and page.is_relative_to(self.directory):
            return super().send_head()
        return self.send_error(404)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal is Dagster's."""


def start(folder: Path, port: int, query: str) -> None:
    subprocess.Popen([sys.executable, "-m", __name__, folder, str(port), query, str(os.getpid())])


def _serve(folder: str, port: str, query: str, parent: str) -> None:
    _Pages.query = query
    try:
        server = ThreadingHTTPServer(
            ("127.0.0.1", int(port)), partial(_Pages, directory=str(Path(folder).resolve()))
        )
    except OSError as error:
        sys.exit(
            f"The reports are not served: port {port} cannot be used ({error.strerror}). Set reports.port."
        )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while os.getppid() == int(parent):
        time.sleep(0.5)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve(*sys.argv[1:])
