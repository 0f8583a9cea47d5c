"""Under load, each fault loses nothing, stores nothing twice, and shows in readiness."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stack import Broker, Database, Load, loaded
from support import Node, post, wait_until


@contextmanager
def losing_nothing(node: Node, broker: Broker, database: Database) -> Iterator[Load]:
    facts = broker.observe("documents.new.*")
    node.start(broker.table(), database.table())
    with loaded(broker) as load:
        load.advance()
        assert node.is_ready()
        yield load
        wait_until(node.is_ready)
        load.advance()
    broker.connect()
    database.wait_for(load.documents)
    wait_until(lambda: broker.is_settled() and node.route("rabbitmq-outbox")["behind_bytes"] == 0)
    load.check(json.loads(it)["_id"] for it in node.stored())
    load.check(id for id, writes in database.revisions().items() if writes == 1)
    events = {(it["_id"], it["extensions"]["event_id"]) for it in broker.drain(facts)}
    load.check(id for id, _ in events)
    seen = json.loads(node.command("state", "socmint", "u7")[0])["state"]["documents"]
    assert (seen, node.quarantine()) == (load.sent // 50, [])


def test_killing_the_node(node: Node, broker: Broker, database: Database) -> None:
    with losing_nothing(node, broker, database) as load:
        for _ in range(4):
            node.process.kill()
            load.advance()
            node.restart()
            node.wait_for("rabbitmq", received=1)


def test_restarting_the_broker(node: Node, broker: Broker, database: Database) -> None:
    with losing_nothing(node, broker, database):
        broker.server.kill()
        wait_until(lambda: "cannot connect to amqp://127.0.0.1" in node.reasons())
        assert not node.is_ready()
        node.restart()
        assert not node.is_ready()
        broker.server.start()
        wait_until(node.is_ready)
        broker.server.control("stop_app")
        wait_until(
            lambda: (
                not node.route("rabbitmq")["ready"] and not node.route("rabbitmq-outbox")["ready"]
            )
        )
        broker.server.control("start_app")


def test_a_memory_alarm(node: Node, broker: Broker, database: Database) -> None:
    with losing_nothing(node, broker, database) as load:
        node.command("stop", "transports/rabbitmq")
        load.advance(5000)
        broker.server.control("set_vm_memory_high_watermark", "absolute", "1000")
        try:
            node.command("start", "transports/rabbitmq")
            wait_until(lambda: "low on memory" in node.reasons())
            # Acknowledgements still get through, which is how a real alarm ends.
            wait_until(lambda: broker.waiting("documents.ingest") == 0)
            assert not node.is_ready()
        finally:
            broker.server.control("set_vm_memory_high_watermark", "0.6")


def test_couchdb_down_for_a_minute(node: Node, broker: Broker, database: Database) -> None:
    with losing_nothing(node, broker, database) as load:
        database.server.kill()
        wait_until(lambda: "cannot reach http://127.0.0.1" in node.reasons())
        until = time.monotonic() + 60
        while time.monotonic() < until:
            load.advance()
            assert not node.is_ready()
            wait_until(lambda: node.command("get", f"p{load.sent - 500}"))
        database.server.start()


def test_sigterm_waits_for_no_server(node: Node, broker: Broker, database: Database) -> None:
    database.server.kill()
    url = broker.url.replace(str(broker.server.port), str(database.server.port))
    node.start(broker.table(url=url, required=False), database.table(required=False))
    node.ingest(post("p"))
    assert node.is_ready()
    assert "cannot reach" in node.reasons()
    node.stop()
