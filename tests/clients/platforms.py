"""A Jetstream, a Mastodon server and a radio receiver on loopback, each after its own documents."""

import json
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

from pyModeS.util import crc
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from support import Json, table, wait_until

TOKEN = "right-7c1d0e5a"
EPOCH_US = 1_773_480_600_000_000


@dataclass
class Visit:
    at: float
    port: int
    path: str
    query: dict[str, list[str]]
    authorization: str | None


class Platform:
    """HTTP and WebSockets. It keeps each request, and answers the next with any of `refusals`."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.visits: list[Visit] = []
        self.refusals: list[tuple[int, Callable[[], dict[str, str]]]] = []
        self.listeners: list[ServerConnection] = []
        self.lock = threading.RLock()
        self.port = self.listen()

    def listen(self) -> int:
        server = serve(self.stream, "127.0.0.1", 0, process_request=self.visit)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.cleanup.callback(server.shutdown)
        self.cleanup.callback(self.drop)
        return int(server.socket.getsockname()[1])

    def visit(self, connection: ServerConnection, request: Request) -> Response | None:
        url, port = urlsplit(request.path), connection.local_address[1]
        authorization = request.headers.get("Authorization")
        visit = Visit(time.time(), port, url.path, parse_qs(url.query), authorization)
        with self.lock:
            self.visits.append(visit)
            if self.refusals:
                status, headers = self.refusals.pop(0)
                return respond(connection, status, {"error": "Not now"}, headers())
            return self.answer(connection, visit)

    def answer(self, connection: ServerConnection, visit: Visit) -> Response | None:
        raise NotImplementedError

    def backlog(self, query: dict[str, list[str]]) -> Iterable[Json]:
        return ()

    def stream(self, connection: ServerConnection) -> None:
        assert connection.request
        with suppress(ConnectionClosed):
            with self.lock:
                for event in self.backlog(parse_qs(urlsplit(connection.request.path).query)):
                    connection.send(json.dumps(event))
                self.listeners.append(connection)
            for _ in connection:
                pass
        with self.lock, suppress(ValueError):
            self.listeners.remove(connection)

    def broadcast(self, event: Json) -> None:
        with self.lock:
            for connection in self.listeners:
                with suppress(ConnectionClosed):
                    connection.send(json.dumps(event))

    def wait_for_listener(self) -> None:
        wait_until(lambda: self.listeners)

    def drop(self) -> None:
        """Cuts every stream, with no closing handshake."""
        with self.lock:
            while self.listeners:
                with suppress(OSError):
                    self.listeners.pop().socket.shutdown(socket.SHUT_RDWR)


def respond(
    connection: ServerConnection, status: int, body: object, headers: dict[str, str] | None = None
) -> Response:
    response = connection.respond(status, json.dumps(body))
    del response.headers["Content-Type"]
    response.headers.update({"Content-Type": "application/json; charset=utf-8", **(headers or {})})
    return response


class Jetstream(Platform):
    """Plays back from `cursor`. Without one, it sends only what is new."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.events: list[Json] = []
        super().__init__(cleanup)

    def table(self, query: str = "cursor=1") -> str:
        url = f"ws://127.0.0.1:{self.port}/subscribe?{query}"
        return table("[[sources]]", name="sky", format="bluesky", connect=url)

    def answer(self, connection: ServerConnection, visit: Visit) -> Response | None:
        return None if visit.path == "/subscribe" else respond(connection, 404, {})

    def backlog(self, query: dict[str, list[str]]) -> Iterable[Json]:
        cursors = query.get("cursor", [])
        return [event for event in self.events if cursors and event["time_us"] >= int(cursors[0])]

    def publish(self, *events: Json) -> None:
        with self.lock:
            for event in events:
                self.events.append(event)
                self.broadcast(event)


def commit(second: int, key: int, text: str | None, operation: str = "create") -> Json:
    """Jetstream's event for a post. With no text, it is a deletion."""
    collection = "app.bsky.feed.post"
    change: Json = {"rev": f"r{second}", "operation": "delete", "collection": collection}
    if text is not None:
        record = {"$type": collection, "createdAt": "2026-03-14T09:30:00Z", "text": text}
        change |= {"operation": operation, "record": record, "cid": f"c{second}"}
    head = {"did": f"did:web:u{key % 7}.example", "time_us": EPOCH_US + second * 1_000_000}
    return head | {"kind": "commit", "commit": change | {"rkey": f"k{key}"}}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def status(id: int, text: str, **fields: object) -> Json:
    account = {"id": "7", "username": "ferry", "acct": "ferry", "display_name": "Ferry", "note": ""}
    return {
        "id": str(id),
        "created_at": "2026-03-14T09:30:00.000Z",
        "edited_at": None,
        "visibility": "public",
        "url": f"https://social.example/@ferry/{id}",
        "spoiler_text": "",
        "content": f"<p>{text}</p>",
        "account": account,
        "reblog": None,
        "media_attachments": [],
        "mentions": [],
        **fields,
    }


class Mastodon(Platform):
    """Its REST API is on one port, and it streams from another."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.statuses: list[Json] = []
        # How many pages it gives in a second, and when that second is over.
        self.allowance, self.used, self.reset, self.overdrawn = 300, 0, 0.0, 0
        super().__init__(cleanup)
        self.streaming_port = self.listen()

    def table(self, **settings: object) -> str:
        usual = {"name": "toots", "format": "mastodon", "token": TOKEN}
        return table("[[sources]]", **usual | settings, connect=f"http://127.0.0.1:{self.port}")

    def answer(self, connection: ServerConnection, visit: Visit) -> Response | None:
        is_web, url = visit.port == self.port, f"ws://127.0.0.1:{self.streaming_port}"
        if is_web and visit.path == "/api/v2/instance":
            return respond(connection, 200, {"configuration": {"urls": {"streaming": url}}})
        if is_web and visit.path == "/api/v1/instance":
            return respond(connection, 200, {"urls": {"streaming_api": url}})
        if visit.authorization != f"Bearer {TOKEN}":
            return respond(connection, 401, {"error": "The access token is invalid"})
        if is_web and visit.path.startswith("/api/v1/timelines/"):
            return self.timeline(connection, visit)
        if not is_web and visit.path == "/api/v1/streaming":
            return None
        return respond(connection, 404, {"error": "Record not found"})

    def timeline(self, connection: ServerConnection, visit: Visit) -> Response:
        if visit.at >= self.reset:
            self.used, self.reset = 0, visit.at + 1
        self.used += 1
        headers = {
            "X-RateLimit-Limit": str(self.allowance),
            "X-RateLimit-Remaining": str(max(self.allowance - self.used, 0)),
            "X-RateLimit-Reset": timestamp(self.reset),
        }
        if self.used > self.allowance:
            self.overdrawn += 1
            return respond(connection, 429, {"error": "Too many requests"}, headers)
        query = {k: int(v[0]) for k, v in visit.query.items() if k == "limit" or k.endswith("_id")}
        above = max(query.get("min_id", 0), query.get("since_id", 0))
        found = [s for s in self.statuses if above < int(s["id"]) < query.get("max_id", 2**63)]
        limit = min(query.get("limit", 20), 40)
        page = found[:limit] if "min_id" in query else found[-limit:]
        return respond(connection, 200, page[::-1], headers)

    def pages(self) -> list[Visit]:
        return [visit for visit in self.visits if "min_id" in visit.query]

    def send(self, event: str, payload: str) -> None:
        self.broadcast({"stream": ["public"], "event": event, "payload": payload})

    def publish(self, ids: Iterable[int]) -> None:
        with self.lock:
            for id in ids:
                self.statuses.append(status(id, f"toot {id}"))
                self.send("update", json.dumps(self.statuses[-1]))


class Receiver:
    """A TCP server like dump1090's, which keeps its port while it is away."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup, self.port = cleanup, 0
        self.bind()
        self.listener.listen()

    def bind(self) -> None:
        self.listener = self.cleanup.enter_context(socket.socket())
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.listener.bind(("127.0.0.1", self.port))
        self.listener.setblocking(False)
        self.port = self.listener.getsockname()[1]
        self.clients: list[socket.socket] = []

    def table(self, name: str, **settings: object) -> str:
        address = f"127.0.0.1:{self.port}"
        return table("[[sources]]", name=name, format="beast", connect=address, **settings)

    def accept(self) -> bool:
        with suppress(BlockingIOError):
            while True:
                self.clients.append(self.cleanup.enter_context(self.listener.accept()[0]))
        return bool(self.clients)

    def send(self, data: bytes) -> None:
        """Sends to the latest client, once there is one."""
        wait_until(self.accept)
        with suppress(ConnectionError):
            self.clients[-1].sendall(data)

    def leave(self) -> None:
        for open_socket in (self.listener, *self.clients):
            open_socket.close()
        self.bind()

    def come_back(self) -> None:
        self.listener.listen()


def squitter(address: int, message: int) -> str:
    head = f"8D{address:06X}{message:014X}"
    return f"{head}{crc(head + '000000'):06X}"


def identification(address: int, callsign: str) -> str:
    letters = "".join(f"{ord(letter) & 63:06b}" for letter in callsign.ljust(8))
    return squitter(address, 0x23 << 48 | int(letters, 2))


def beast(frame: str) -> bytes:
    """A long frame, with a counter that needs escaping."""
    body = b"\0\0\0\0\x1a\0\x80" + bytes.fromhex(frame)
    return b"\x1a3" + body.replace(b"\x1a", b"\x1a\x1a")
