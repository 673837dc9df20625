"""The web server: the page's files and one state to read, for browsers on this computer only."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any, Literal
from urllib.parse import parse_qsl

from jinja2 import Environment
from pydantic_core import to_json

from testbed.captures.errors import ConfigError

# From a query's fields to what the page shows.
StateSource = Callable[[dict[str, str]], dict[str, Any]]
ReportSource = Callable[[dict[str, str]], bytes | None]
View = Literal["live", "runs"]

# Asking for the state keeps the transmitter going. A browser lets no other site add a header to a request.
STATE_HEADER = "X-Testbed-Monitor"
# Any port, since an SSH tunnel may change it. Any other name may be a foreign site's, pointed at this address.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _page_files(view: View) -> dict[str, tuple[str, bytes]]:
    try:
        library = files("plotly") / "package_data/plotly.min.js"
    except ModuleNotFoundError:
        raise ConfigError("The monitor needs plotly, from the extra `monitor`: run `pip install plotly`.") from None
    own = files(__package__)
    sources = {
        "/page.css": ("css", own / "page.css"),
        "/page.js": ("javascript", own / "page.js"),
        f"/{view}.js": ("javascript", own / f"{view}.js"),
        "/plotly.js": ("javascript", library),
    }
    page = Environment(autoescape=True).from_string((own / "page.html.jinja").read_text("utf-8")).render(view=view)
    return {"/": ("html", page.encode())} | {path: (kind, file.read_bytes()) for path, (kind, file) in sources.items()}


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows it would let two servers share the port.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int, view: View, state: StateSource, report: ReportSource) -> None:
        self.view, self.files, self.state, self.report = view, _page_files(view), state, report
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another, or any with --set monitor.port=0."
            ) from error

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A page that is closed leaves its request behind."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """Every method but GET is refused by the base class."""

    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        path, _, fields = self.path.partition("?")
        query = dict(parse_qsl(fields, keep_blank_values=True))
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the monitor as 127.0.0.1 or localhost")
        elif path in self.server.files:
            kind, content = self.server.files[path]
            self._send(f"text/{kind}; charset=utf-8", content)
        elif path == "/report" and (page := self.server.report(query)):
            self._send("text/html; charset=utf-8", page)
        elif path != "/state":
            self.send_error(HTTPStatus.NOT_FOUND)
        elif STATE_HEADER not in self.headers:
            self.send_error(HTTPStatus.FORBIDDEN, f"The state needs the header {STATE_HEADER}")
        # A tab may outlive its monitor. One that shows runs must never count as a viewer of the link.
        elif ("runs" if "run" in query else query.get("view", self.server.view)) != self.server.view:
            self.send_error(HTTPStatus.CONFLICT, "This monitor serves the other page")
        else:
            self._send("application/json", to_json(self.server.state(query), inf_nan_mode="null"))

    def _send(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Ten lines a second would bury the messages that matter."""


@contextmanager
def serving(view: View, state: StateSource, port: int, report: ReportSource = lambda _: None) -> Iterator[str]:
    """Gives the page's address. Requests are answered on other threads, so the main one is free for the radios."""
    with _Server(port, view, state, report) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="page", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/"
        finally:
            server.shutdown()
