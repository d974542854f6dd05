"""A stand-in for the Hub, on the loopback interface."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_PAGE = 4  # files of a listing


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        asked = re.match(
            r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+)/?(\w*)/?([^/]*)/?(.*)", path
        )
        name, action, revision, file = asked.groups()
        if (files := self.server.models.get(name)) is None:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        if revision not in ("", "main", commit):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            listed = [
                {"type": "file", "path": path, "size": len(body), "oid": _etag(body)}
                for path, body in files.items()
            ]
            page = int(urlsplit(self.path).query.partition("page=")[2] or 0)
            url = f"http://{self.headers['Host']}{path}?page={page + 1}"
            more = {"Link": f'<{url}>; rel="next"'} if listed[(page + 1) * _PAGE :] else {}
            return self.reply(200, more, json.dumps(listed[page * _PAGE :][:_PAGE]).encode())
        if action != "resolve":
            self.server.resolved += [name]
            about = {"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            return self.reply(200, {}, json.dumps(about).encode())
        if "gated" in name:  # anyone may list such a model's files
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        self.server.sent += [file] * (self.command == "GET")
        self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{_etag(files[file])}"'}, files[file])

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


def _etag(body):
    return hashlib.sha1(body).hexdigest()


@contextmanager
def serving(models):
    """Yield the server. `models` has each repository's files, and `sent` lists the downloads."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.models, server.sent, server.resolved = models, [], []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def use(server, monkeypatch, cache):
    """Point huggingface_hub at `server`, with an empty cache."""
    from huggingface_hub import constants

    url = f"http://127.0.0.1:{server.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
