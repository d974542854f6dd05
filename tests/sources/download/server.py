"""A web server on the loopback interface whose failures a test can script."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """Serves `files`. While `script` has entries, each request is answered by the next entry."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.script, self.requests = {}, [], []
        self.release = threading.Event()

    @property
    def ranges(self):
        return [start for _, start in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        self.start = int(asked[1]) if asked else 0
        self.server.requests.append((self.path, self.start))
        (self.server.script.pop(0) if self.server.script else serve())(self)

    def log_message(self, *arguments):
        pass


def answer(status, body=b"", headers=(), upto=None):
    def respond(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(body[:upto])

    return respond


def serve(upto=None, ranges=True):
    """Return a responder that sends the requested file, truncated after `upto` bytes."""

    def respond(handler):
        body, start = handler.server.files.get(handler.path), handler.start if ranges else 0
        if body is None or start >= len(body) > 0:
            return answer(404 if body is None else 416)(handler)
        headers = {"ETag": hash(body)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return answer(206 if start else 200, body[start:], headers, upto)(handler)

    return respond


def stall(respond=lambda handler: None):
    """Return a responder that calls `respond` and then leaves the connection open and silent."""

    def stalled(handler):
        respond(handler)
        handler.server.release.wait()

    return stalled
