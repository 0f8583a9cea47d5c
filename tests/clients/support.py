"""A node in a folder of its own, clients of it, and documents to send."""

import http.client
import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import pytest
import zmq
from zmq.auth.certs import load_certificate

import packet

Json = dict[str, Any]
Socket = zmq.Socket[bytes]

PATIENCE_S = 90
serial = count(1)
both_codecs = pytest.mark.parametrize("codec", ["ndjson", "rkyv"])


def document(id: str, dtype: str = "document", **fields: Any) -> bytes:
    date = "2026-01-02T03:04:05Z"
    required = {"_id": id, "dataset": "demo", "dtype": dtype, "schema_version": "0.9.0"}
    rest = {"version": 1, "date_added": date, "date_updated": date, "sources": [], "evidence": []}
    return json.dumps({**required, **rest, "data": {}, **fields}).encode()


def post(id: str, content: str = "hello", **fields: Any) -> bytes:
    """A document that is routed to socmint, with the key `ferrybot`."""
    data = {"platform": "mastodon", "user": "ferrybot", "content": content}
    return document(id, "social-media-post", data=data, **fields)


def target(id: str, **fields: Any) -> bytes:
    return document(id, "target", data={"target": "example.org"}, **fields)


def route(name: str, pattern: str, **settings: Any) -> str:
    """A [[zeromq]] table. Unless told otherwise, it binds an ipc address of its own name."""
    if "connect" not in settings:
        settings.setdefault("bind", f"ipc://{name}")
    if pattern not in ("router", "dealer"):
        settings["loss_tolerant"] = True
    return table("[[zeromq]]", name=name, pattern=pattern, **settings)


def table(heading: str, **settings: Any) -> str:
    return heading + "\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class Node:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.binary = os.path.abspath(os.environ["STARPLANE"])
        self.context = zmq.Context()
        self.context.setsockopt(zmq.RCVTIMEO, PATIENCE_S * 1000)
        self.context.setsockopt(zmq.SNDTIMEO, PATIENCE_S * 1000)
        cleanup.callback(self.context.destroy, linger=0)

    def configure(self, tables: Sequence[str]) -> list[str]:
        """Writes these tables, and the route that `ingest` uses. Returns the command to run."""
        self.tables = tables
        (self.folder / "node.toml").write_text("\n".join([route("own", "router"), *tables]))
        return [self.binary, "run", "--config", "node.toml", "--listen", "127.0.0.1:0"]

    def refusal(self, *tables: str) -> str:
        """Why the node will not start with these tables."""
        command = self.configure(tables)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, timeout=PATIENCE_S)
        assert done.returncode == 2, done
        return done.stderr.decode()

    def start(self, *tables: str) -> None:
        command = self.configure(tables)
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE)
        self.cleanup.enter_context(self.process)
        self.cleanup.callback(self.process.kill)
        output = self.process.stdout
        assert output
        assert select.select([output], [], [], PATIENCE_S)[0], "the node hangs"
        self.address = output.readline().decode().partition("http://")[2].strip()
        assert self.address, "the node did not start"
        self.own = Client(self.connect(zmq.DEALER, "own"))

    def restart(self) -> None:
        """Kills it, and starts it again."""
        self.process.kill()
        self.process.wait()
        self.start(*self.tables)

    def http(self, method: str, path: str, body: bytes | None = None) -> int:
        key = (self.folder / "starplane-data/admin.key").read_text().strip()
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request(method, path, body, headers)
            return connection.getresponse().status

    def is_ready(self) -> bool:
        return self.http("GET", "/ready") == 200

    def status(self) -> Json:
        status: Json = json.loads(self.command("status", "--json")[0])
        return status

    def reasons(self) -> str:
        return "\n".join(self.status()["health_reasons"])

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0

    def command(self, *arguments: str) -> list[bytes]:
        done = subprocess.run(
            [self.binary, *arguments], cwd=self.folder, capture_output=True, timeout=PATIENCE_S
        )
        assert done.returncode in (0, 1), done.stderr
        return done.stdout.splitlines()

    def ingest(self, *documents: bytes) -> None:
        reply = self.own.ask("ingest", *documents)
        assert reply["code"] == "ok", reply

    def stored(self) -> list[bytes]:
        return self.command("export")

    def quarantine(self) -> list[Json]:
        return [json.loads(line) for line in self.command("quarantine", "list", "--json")]

    def route(self, name: str) -> Json:
        routes: list[Json] = self.status()["transports"]
        return next(route for route in routes if route["name"] == name)

    def wait_for(self, name: str, **least: int) -> None:
        """Waits until a route's counts have reached these."""
        wait_until(lambda: all(self.route(name)["counts"][k] >= n for k, n in least.items()))

    def keygen(self, name: str) -> str:
        return self.command("keygen", f"{name}.key_secret")[0].decode()

    def socket(self, kind: int) -> Socket:
        socket: Socket = self.context.socket(kind)
        self.cleanup.callback(socket.close, linger=0)
        return socket

    def connect(
        self, kind: int, name: str, *, key: str = "", which: int = 0, then: Sequence[bytes] = ()
    ) -> Socket:
        """Connects to one of a route's addresses, with CURVE if a key is named.

        `then` is a message to offer at once, from a peer whose refusal would make `send` block.
        """
        socket = self.socket(kind)
        if key:
            public, secret = load_certificate(self.folder / f"{key}.key_secret")
            assert secret
            socket.curve_publickey, socket.curve_secretkey = public, secret
            socket.curve_serverkey = load_certificate(self.folder / "node.key_secret")[0]
        address: str = self.route(name)["addresses"][which]
        socket.connect(address.replace("ipc://", f"ipc://{self.folder}/"))
        if then:
            with suppress(zmq.Again):
                socket.send_multipart(then, zmq.DONTWAIT)
        return socket


class Client:
    """Requests to a `router` route, in either codec. A reply to `get` gains `document`."""

    def __init__(self, socket: Socket, codec: str = "ndjson") -> None:
        self.socket, self.codec = socket, codec

    def send(self, op: str, *documents: bytes, **header: Any) -> int:
        id = next(serial)
        if self.codec == "ndjson":
            body = [b"\n".join(documents)] if documents else []
            self.socket.send_multipart([json.dumps({"op": op, "id": id, **header}).encode(), *body])
        else:
            envelopes = [packet.Envelope(document) for document in documents]
            if "key" in header:
                envelopes.append(packet.Envelope(key=header.pop("key").encode()))
            self.socket.send(packet.Packet(op, envelopes, id, **header).write())
        return id

    def receive(self) -> Json:
        frames = self.socket.recv_multipart()
        if self.codec == "ndjson":
            text, *found = frames
            reply: Json = json.loads(text)
        else:
            (answer,) = map(packet.read, frames)
            *found, text = (envelope.payload for envelope in answer.envelopes)
            reply = json.loads(text)
            assert (answer.verb, answer.id) == (reply["code"], reply["id"] or 0)
        assert reply["code"] == "ok" or reply["message"]
        return {**reply, "document": found[0]} if found else reply

    def ask(self, op: str, *documents: bytes, **header: Any) -> Json:
        id = self.send(op, *documents, **header)
        reply = self.receive()
        assert reply["id"] == id
        return reply

    def code(self, op: str, *documents: bytes, **header: Any) -> str:
        return str(self.ask(op, *documents, **header)["code"])


class Subscriber:
    """A SUB whose subscriptions are known to have arrived.

    `publish` sends a mark, which is a document of the dtype `org`, down the path under test.
    """

    def __init__(
        self,
        socket: Socket,
        publish: Callable[[bytes], object],
        *topics: str,
        codec: str = "ndjson",
    ) -> None:
        self.socket, self.publish, self.codec = socket, publish, codec
        for topic in (*topics, "documents.new.org"):
            socket.subscribe(topic)
        wait_until(lambda: self.mark() and socket.poll(100))
        self.heard()

    def mark(self) -> bytes:
        mark = document(f"mark:{next(serial)}", "org", data={"name": "mark"})
        self.publish(mark)
        return mark

    def heard(self) -> list[tuple[str, bytes]]:
        """Each topic and body that comes before a new mark."""
        mark = self.mark()
        heard: list[tuple[str, bytes]] = []
        while True:
            topic, *_, frame = self.socket.recv_multipart()
            for body in packet.unpack(self.codec, frame):
                if body == mark:
                    return heard
                heard.append((topic.decode(), body))
