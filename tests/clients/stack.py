"""One test's share of the servers, as pika and plain HTTP see it."""

import json
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import pika
import pika.exceptions

from servers import Couch, Rabbit
from support import PATIENCE_S, Json, document, table, wait_until

PERSISTENT = pika.BasicProperties(content_type="application/json", delivery_mode=2)
POSTS = "documents.ingest.social-media-post"
databases = (f"db{number}" for number in count())


@dataclass
class Message:
    key: str
    properties: Any
    body: Json


class Broker:
    """A virtual host of its own."""

    def __init__(self, server: Rabbit, cleanup: ExitStack) -> None:
        self.server, self.host = server, next(server.unused)
        self.url = server.url(self.host)
        self.connect()
        cleanup.callback(self.close)

    def connect(self) -> None:
        self.connection = pika.BlockingConnection(pika.URLParameters(self.url + "?heartbeat=0"))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def close(self) -> None:
        with suppress(pika.exceptions.AMQPError):
            self.connection.close()

    def table(self, role: str = "authority", **settings: Any) -> str:
        usual = {"url": self.url, "role": role, "publish_actor_manifests": False}
        return table("[rabbitmq]", **usual | settings)

    def observe(self, binding: str, exchange: str = "documents") -> str:
        """Binds a durable queue, and returns its name."""
        self.channel.exchange_declare(exchange, "topic", durable=True)
        self.channel.queue_declare(f"seen {binding}", durable=True)
        self.channel.queue_bind(f"seen {binding}", exchange, binding)
        return f"seen {binding}"

    def send(self, key: str, *bodies: bytes, exchange: str = "documents") -> None:
        for body in bodies:
            self.channel.basic_publish(exchange, key, body, PERSISTENT, mandatory=True)

    def messages(self, queue: str) -> Iterator[Message]:
        while True:
            deadline = time.monotonic() + PATIENCE_S
            while not (found := self.channel.basic_get(queue, auto_ack=True))[0]:
                assert time.monotonic() < deadline, f"nothing came to {queue}"
                time.sleep(0.02)
            method, properties, body = found
            assert method
            yield Message(str(method.routing_key), properties, json.loads(body or b""))

    def take(self, queue: str) -> Message:
        return next(self.messages(queue))

    def drain(self, queue: str) -> list[Json]:
        """All that is in a queue now."""
        waiting, channel = self.waiting(queue), self.connection.channel()
        deliveries = channel.consume(queue, auto_ack=True)
        bodies = [json.loads(next(deliveries)[2] or b"") for _ in range(waiting)]
        channel.close()
        return bodies

    def waiting(self, queue: str) -> int:
        return int(self.channel.queue_declare(queue, passive=True).method.message_count or 0)

    def is_settled(self) -> bool:
        """Whether the node's queues hold nothing, acknowledged or not."""
        rows = self.server.control("list_queues", "-p", self.host, "name", "messages").splitlines()
        return all(row.endswith("\t0") for row in rows if not row.startswith("seen"))


class Database:
    def __init__(self, server: Couch) -> None:
        self.server, self.name = server, next(databases)
        self.url = server.url(self.name)

    def table(self, **settings: Any) -> str:
        usual = {"url": self.url, "events_database": f"{self.name}-events"}
        return table("[couchdb]", **usual | settings)

    def ask(self, method: str, path: str = "", body: object = None) -> Any:
        return self.server.ask(method, f"{self.name}{path}", body)

    def get(self, id: str) -> Json:
        found: Json = self.ask("GET", f"/{id}")
        return found

    def put(self, *documents: bytes | Json) -> None:
        """Writes as another writer would, over whatever is there."""
        self.ask("PUT")
        for text in documents:
            fields = json.loads(text) if isinstance(text, bytes) else text
            revision = {k: v for k, v in self.get(fields["_id"]).items() if k == "_rev"}
            assert "rev" in self.ask("POST", "/_bulk_docs", {"docs": [fields | revision]})[0]

    def revisions(self) -> dict[str, int]:
        """How often each ID has been written."""
        rows = self.ask("GET", "/_all_docs").get("rows", [])
        return {row["id"]: int(row["value"]["rev"].split("-")[0]) for row in rows}

    def wait_for(self, documents: int) -> None:
        wait_until(lambda: self.ask("GET").get("doc_count", 0) >= documents)


def numbered(number: int) -> bytes:
    """A post by one of fifty accounts. Every tenth has a link, from which two documents derive."""
    content = f"http://h{number}.test/" if number % 10 == 0 else "hello"
    data = {"platform": "mastodon", "user": f"u{number % 50}", "content": content}
    return document(f"p{number}", "social-media-post", data=data)


class Load:
    """Posts that the broker has committed. Whatever it may not have is sent again."""

    def __init__(self, url: str) -> None:
        self.url, self.sent, self.is_over = url, 0, False

    def run(self) -> None:
        is_whole = True
        while not (self.is_over and is_whole):
            parameters = pika.URLParameters(self.url)
            with suppress(pika.exceptions.AMQPError), pika.BlockingConnection(parameters) as link:
                channel = link.channel()
                channel.tx_select()
                while not (self.is_over and is_whole):
                    is_whole = False
                    for number in range(self.sent, self.sent + 100):
                        channel.basic_publish("documents", POSTS, numbered(number), PERSISTENT)
                    channel.tx_commit()
                    self.sent, is_whole = self.sent + 100, True
                    time.sleep(0.1)
            time.sleep(0.1)

    def advance(self, posts: int = 1000) -> None:
        goal = self.sent + posts
        wait_until(lambda: self.sent >= goal)

    @property
    def documents(self) -> int:
        return self.sent + self.sent // 5

    def check(self, ids: Iterable[str]) -> None:
        """Requires each post and each derived document, once."""
        found = list(ids)
        assert len(found) == len(set(found)) == self.documents
        assert {f"p{number}" for number in range(self.sent)} <= set(found)


@contextmanager
def loaded(broker: Broker) -> Iterator[Load]:
    load = Load(broker.url)
    thread = threading.Thread(target=load.run, daemon=True)
    thread.start()
    try:
        yield load
    finally:
        load.is_over = True
    thread.join(PATIENCE_S)
    assert not thread.is_alive()
