"""A folder served on loopback as an S3 bucket, with a delay before each answer and a log of the requests."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

# With these, and with the keys and the region in the URI, the client asks nothing of any other address.
_ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


@dataclass
class Store:
    folder: Path
    latency: float
    port: int = 0
    requests: list[str] = field(default_factory=list)  # HEAD, GET or LIST
    sent_bytes: list[int] = field(default_factory=list)  # for each GET

    def uri(self, key: str) -> str:
        return f"s3://key:secret@bucket/{key}?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{self.port}"

    def listing(self, prefix: str) -> bytes:
        entries = []
        for path in sorted(self.folder.rglob("*")):
            if path.is_file() and (key := path.relative_to(self.folder).as_posix()).startswith(prefix):
                status = path.stat()
                modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
                facts = f"<Key>{escape(key)}</Key><LastModified>{modified}</LastModified><Size>{status.st_size}</Size>"
                entries.append(f"<Contents>{facts}</Contents>")
        counts = f"<KeyCount>{len(entries)}</KeyCount><IsTruncated>false</IsTruncated>"
        return f"<ListBucketResult>{counts}{''.join(entries)}</ListBucketResult>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    store: Store

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        query = parse_qs(address.query)
        self.store.requests.append("LIST" if "list-type" in query else self.command)
        time.sleep(self.store.latency)
        path = self.store.folder / unquote(address.path).removeprefix("/bucket").lstrip("/")
        if "list-type" in query:
            self._answer(200, self.store.listing(query.get("prefix", [""])[0]))
        elif not path.is_file() or ".." in path.parts:
            self._answer(404)
        elif self.command == "HEAD":
            modified = formatdate(path.stat().st_mtime, usegmt=True)
            self._answer(200, **{"Content-Length": str(path.stat().st_size), "Last-Modified": modified})
        else:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with path.open("rb") as file:
                body = os.pread(file.fileno(), last + 1 - first, first)
            self.store.sent_bytes.append(len(body))
            self._answer(206, body, **{"Content-Range": f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}"})

    do_HEAD = do_GET

    def _answer(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(folder: Path, latency: float = 0) -> Iterator[Store]:
    store = Store(folder, latency)
    handler = type("Handler", (_Handler,), {"store": store})
    with patch.dict(os.environ, _ISOLATED), ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        store.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield store
        finally:
            server.shutdown()
