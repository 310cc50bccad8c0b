"""A distant cache server on loopback: GET, HEAD and PUT on files in memory, each after a delay."""

import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LATENCY = 0.05


class Server(ThreadingHTTPServer):
    """Serves from its creation until this process ends."""

    # A connection that overflows the usual queue of 5 is tried again only after a second.
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.received = 0
        """The bytes of all requests, with their headers."""
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    # Or a short body would wait 40 ms for its headers to be acknowledged.
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        file = self.server.files.get(self.path)
        self.answer(HTTPStatus.NOT_FOUND if file is None else HTTPStatus.OK, file or b"")

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        if "Content-Length" not in self.headers:
            self.send_error(HTTPStatus.LENGTH_REQUIRED)
            return
        self.server.files[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(HTTPStatus.CREATED, b"")

    def answer(self, status: HTTPStatus, body: bytes) -> None:
        head = len(self.requestline) + sum(len(f"\r\n{name}: {text}") for name, text in self.headers.items())
        with self.server.lock:
            self.server.received += head + len("\r\n\r\n") + int(self.headers.get("Content-Length", 0))
        time.sleep(LATENCY)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        return
