"""Both roles, with pika as the rest of the stack."""

import hashlib
import json
import time
from itertools import islice
from typing import Any

import pika
import pytest

from servers import PASSWORD
from stack import POSTS, Broker, Database, numbered
from support import Node, document, post, table, wait_until

STAMPS = ["mutation_id", "event_operation", "event_sequence", "event_id"]


def target(id: str, version: int = 1, **data: Any) -> bytes:
    usual = {"actor": "Nmap", "target": "a.example", "delay": 1}
    return document(id, "target", version=version, data=usual | data)


def test_an_authority_stores_a_request_and_publishes_a_fact(node: Node, broker: Broker) -> None:
    facts = broker.messages(broker.observe("documents.new.*"))
    node.start(broker.table())
    sent = post("p", "see http://a.test/", _rev="1-a", extensions={"own": 1.50})
    broker.send("documents.ingest.anything.at.all", sent, sent)
    fact, *derived = islice(facts, 3)
    assert fact.key == "documents.new.social-media-post"
    assert sorted(it.key for it in derived) == ["documents.new.relation", "documents.new.url"]

    stamps = {name: fact.body["extensions"].pop(name) for name in STAMPS}
    assert fact.body == {k: v for k, v in json.loads(sent).items() if k != "_rev"}
    event = hashlib.sha256(f"event|{stamps['mutation_id']}".encode()).hexdigest()
    assert [stamps[name] for name in STAMPS[1:]] == ["new", 1, event]
    properties = {k: v for k, v in vars(fact.properties).items() if v is not None}
    assert properties == {
        "content_type": "application/json",
        "delivery_mode": 2,
        "message_id": event,
    }

    node.ingest(post("by-zeromq"))
    assert next(facts).body["_id"] == "by-zeromq"
    wait_until(broker.is_settled)
    assert node.stored()[0] == sent


def test_a_fact_that_no_queue_is_bound_for_is_no_error(node: Node, broker: Broker) -> None:
    node.start(broker.table())
    broker.send(POSTS, post("p"))
    wait_until(lambda: node.stored() and node.route("rabbitmq-outbox")["behind_bytes"] == 0)
    assert node.is_ready()
    assert node.route("rabbitmq-outbox")["counts"]["unroutable"] == 0


def test_updates_replace_a_document_that_must_exist(node: Node, broker: Broker) -> None:
    new, updated = broker.observe("documents.new.*"), broker.observe("documents.updated.*")
    refused = broker.observe("quarantine.#", "starintel.quarantine")
    node.start(broker.table())
    broker.send(POSTS, document("d", "domain", title="old", data={"domain": "a.example"}))
    fact = broker.take(new).body
    broker.send("documents.update.domain", document("d", "domain", data={"domain": "b.example"}))
    first = broker.take(updated).body
    assert "title" not in first
    assert [first["extensions"][name] for name in STAMPS[1:3]] == ["updated", 2]

    # star-bbpd sends the whole fact back, changed, on the key that facts have.
    fact["data"]["resolved_addresses"] = ["192.0.2.1"]
    broker.send("documents.updated.domain", json.dumps(fact).encode())
    own, second = (it.body for it in islice(broker.messages(updated), 2))
    assert own["data"] == second["data"] == json.loads(node.stored()[0])["data"]
    assert second["extensions"]["event_sequence"] == 3
    assert len({it["extensions"]["event_id"] for it in (fact, first, second)}) == 3

    broker.send("documents.update.document", document("absent"))
    assert broker.take(refused).key == "quarantine.conflict"
    wait_until(broker.is_settled)
    assert (len(node.stored()), broker.waiting(updated)) == (1, 0)


def test_an_update_does_not_pass_its_document_in_a_backlog(node: Node, broker: Broker) -> None:
    node.start(broker.table(prefetch=10))
    node.command("stop", "transports/rabbitmq")
    broker.send(POSTS, *map(numbered, range(500)))
    broker.send("documents.update.social-media-post", post("p499", "changed"))
    node.command("start", "transports/rabbitmq")
    wait_until(broker.is_settled)
    assert (node.command("get", "p499"), node.quarantine()) == ([post("p499", "changed")], [])


def test_poison_is_quarantined_once_and_the_queue_moves_on(node: Node, broker: Broker) -> None:
    copies = broker.observe("quarantine.#", "starintel.quarantine")
    node.start(broker.table())
    broken = b'{"_id": "a",\n"dtype": \n{oops\n'
    others = [b"\xff", b"[]", document("x", nope=1), post("p") + post("q")]
    broker.send(POSTS, broken, broken, b"", *others, post("good"), post("good", "other"))
    wait_until(broker.is_settled)
    assert (node.stored(), len(node.quarantine())) == ([post("good")], 6)
    assert node.quarantine()[0]["file"] == f"rabbitmq:documents/{POSTS}"

    first, *rest = islice(broker.messages(copies), 6)
    assert [it.key for it in rest] == ["quarantine.schema-invalid"] * 4 + ["quarantine.conflict"]
    assert first.body["original_body"].strip() == broken.decode().strip()
    assert (first.body["original_routing_key"], first.body["type"]) == (POSTS, "_server_quarantine")
    assert first.properties.message_id == first.body["_id"]
    assert first.properties.correlation_id == first.body["trace_id"]
    assert broker.waiting(copies) == 0


def test_targets_are_dispatched_after_their_delay(node: Node, broker: Broker) -> None:
    queue = broker.observe("documents.target.dispatch.nmap")
    refused = broker.observe("quarantine.permanent", "starintel.quarantine")
    node.start(broker.table())
    uri, began = "star://bbpd.example/actor/nmap", time.monotonic()
    requests = [target("late", delay=2, actor=uri), target("soon"), target("soon")]
    broker.send("documents.ingest.target", *requests, target("never", delay=0))
    soon, late = islice(broker.messages(queue), 2)
    assert time.monotonic() - began >= 2
    stamps = soon.body.pop("extensions")
    assert soon.body == json.loads(target("soon"))
    assert stamps["target_execution_id"].startswith("target-execution:")
    assert [stamps[f"target_{it}"] for it in ("schedule_id", "attempt", "fencing_token")] == [
        "soon",
        0,
        1,
    ]
    assert late.properties.headers == {"x-star-destination-uri": uri}
    assert late.body["extensions"]["target_actor_uri"] == uri

    assert "$.data.delay" in broker.take(refused).body["failure_reason"]
    broker.send("documents.ingest.target", target("never", version=2))
    assert broker.take(queue).body["_id"] == "never"


def test_a_recurring_target_outlasts_a_crash_and_ends_with_an_update(
    node: Node, broker: Broker
) -> None:
    queue = broker.observe("documents.target.dispatch.*")
    node.start(broker.table())
    broker.send("documents.ingest.target", target("again", recurring=True))
    runs: set[str] = set()
    for goal in (2, 4):
        while len(runs) < goal:
            runs.add(broker.take(queue).body["extensions"]["target_execution_id"])
        node.restart()
    broker.send("documents.update.target", target("again"))
    while broker.take(queue).body["data"].get("recurring"):
        pass
    broker.send("documents.ingest.target", target("last", delay=3))
    assert broker.take(queue).body["_id"] == "last"


def test_a_target_waits_for_a_queue_and_old_ones_are_not_run(node: Node, broker: Broker) -> None:
    node.start()
    node.ingest(target("old"))
    node.stop()
    routing = table("[rabbitmq.routing]", target_dispatch_key="actors.{actor}.new.target")
    node.start(broker.table(), routing)
    node.ingest(target("new"))
    node.wait_for("rabbitmq-outbox", unroutable=1)
    queue = broker.observe("actors.nmap.new.target")
    assert (broker.take(queue).body["_id"], broker.waiting(queue)) == ("new", 0)


def test_a_worker_sends_what_it_derives_and_never_a_fact(node: Node, broker: Broker) -> None:
    facts, updates = broker.observe("documents.new.#"), broker.observe("documents.updated.#")
    node.start(broker.table("worker"))

    def announce(body: dict[str, Any]) -> None:
        stamped = body | {"extensions": dict(zip(STAMPS, ["m", "new", 1, "e"], strict=True))}
        broker.send(f"documents.new.{body['dtype']}", json.dumps(stamped).encode())

    announce(json.loads(post("p", "http://a.test/")))
    wait_until(lambda: "no queue is bound to documents.ingest." in node.reasons())
    assert not node.is_ready()
    queue = broker.observe("documents.ingest.#")
    requests = list(islice(broker.messages(queue), 2))
    for request in requests:
        dtype = request.body["dtype"]
        assert request.key == f"documents.ingest.{dtype}"
        assert {k: v for k, v in vars(request.properties).items() if v is not None} == {
            "content_type": "application/json",
            "content_encoding": "utf-8",
            "delivery_mode": 2,
            "type": dtype,
        }
        announce(request.body)
    wait_until(lambda: node.is_ready() and broker.is_settled())
    assert (len(node.stored()), node.quarantine()) == (3, [])
    assert [broker.waiting(it) for it in (facts, updates, queue)] == [3, 0, 0]


def test_events_and_manifests_name_each_actor(node: Node, broker: Broker) -> None:
    events = broker.messages(broker.observe("event.#", "events"))
    manifests = broker.observe("documents.ingest.actor-manifest")
    config = broker.table(star_authority=" Plane.Example ", publish_actor_manifests=True)
    node.start(config)
    start, ready = islice(events, 2)
    assert (start.key, ready.key) == ("event.service-start", "event.service-ready")
    assert "socmint@star://plane.example/actor/socmint" in ready.body["details"]
    assert (ready.body["dtype"], ready.body["generation"], ready.properties.type) == (
        "actorevent",
        0,
        None,
    )
    node.command("restart", "sigint")
    assert next(it for it in events if it.body["actorName"] == "sigint").key.startswith(
        "event.component-"
    )
    broker.send(POSTS, b"{")
    assert (
        next(it for it in events if it.key == "event.parse-error").body["details"]
        == "category=invalid_json"
    )

    actors = sum(len(domain["subdomains"]) for domain in node.status()["domains"])
    first = [it.body for it in islice(broker.messages(manifests), actors)]
    semantic = first[1]["extensions"]["starintel.actor_manifest.v1"]["semantic"].copy()
    digest, canonical = (
        semantic.pop("digest"),
        json.dumps(semantic, sort_keys=True, separators=(",", ":")),
    )
    assert digest == f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"
    node.stop()
    assert next(it for it in events if it.key == "event.service-shutdown")
    node.start(config)
    assert [it.body for it in islice(broker.messages(manifests), actors)] == first
    wait_until(broker.is_settled)
    assert (len(node.stored()), len(node.quarantine())) == (actors, 1)


def test_an_authority_keeps_events_in_couchdb(
    node: Node, broker: Broker, database: Database
) -> None:
    node.start(broker.table(), database.table())
    wait_until(lambda: "db_name" in database.ask("GET", "-events"))
    event = json.dumps(
        {"_id": "e", "component": "nmap-0", "eventType": "scan-start", "x": 1}
    ).encode()
    broker.send("event.scan-start", event, event, b'{"eventType": "x"}', exchange="events")
    wait_until(broker.is_settled)
    stored = database.ask("GET", "-events/e")
    assert (stored["actorName"], stored["dtype"], stored["_rev"][:2]) == (
        "nmap-0",
        "actorevent",
        "1-",
    )
    assert (len(stored), len(node.quarantine())) == (11, 1)


def test_a_queue_with_other_arguments_is_named_and_left_alone(node: Node, broker: Broker) -> None:
    arguments = {"x-message-ttl": 600_000}
    broker.channel.queue_declare("documents.ingest", durable=True, arguments=arguments)
    broker.send("documents.ingest", post("p"), exchange="")
    error = node.refusal(broker.table())
    assert "the queue `documents.ingest` exists with other arguments" in error
    assert "x-message-ttl" in error
    declared = broker.channel.queue_declare("documents.ingest", durable=True, arguments=arguments)
    assert declared.method.message_count == 1
    node.start(broker.table(), table("[rabbitmq.queues]", ingest="another"))
    assert node.is_ready()


def test_a_wrong_password_is_named_and_never_shown(node: Node, broker: Broker) -> None:
    error = node.refusal(broker.table(url=broker.url.replace(PASSWORD, "wrong-horse")))
    assert "check the user, password" in error
    assert b"wrong-horse" not in error.encode() + b"".join(
        node.command("check", "--config", "node.toml")
    )


@pytest.mark.parametrize("trusts", [True, False])
def test_tls_needs_a_broker_that_is_trusted(node: Node, broker: Broker, trusts: bool) -> None:
    server = broker.server
    own = server.authority.issue_cert("node")
    own.cert_chain_pems[0].write_to_path(node.folder / "own.pem")
    own.private_key_pem.write_to_path(node.folder / "own.key")
    url = broker.url.replace("amqp:", "amqps:").replace(
        f"127.0.0.1:{server.port}", f"localhost:{server.tls_port}"
    )
    trust = {"ca_file": str(server.folder / "ca.pem")} if trusts else {}
    node.start(broker.table(url=url, certificate_file="own.pem", key_file="own.key", **trust))
    assert (node.is_ready(), "certificate" in node.reasons()) == (trusts, not trusts)
    if trusts:
        broker.send(POSTS, post("p"))
        wait_until(node.stored)


def test_a_document_too_long_for_the_broker_holds_up_no_other(node: Node, broker: Broker) -> None:
    facts = broker.observe("documents.new.*")
    node.start(broker.table(message_bytes_max=8192))
    node.ingest(post("long", "x" * 8192), post("short"))
    assert broker.take(facts).body["_id"] == "short"
    assert "was not published" in node.quarantine()[0]["message"]


def test_a_repeated_mutation_is_a_duplicate(node: Node, broker: Broker) -> None:
    facts = broker.observe("documents.*.document")
    node.start(broker.table())
    node.ingest(document("d"))
    first, second = (document("d", title=it, extensions={"mutation_id": it}) for it in "ab")
    broker.send("documents.update.document", first, second, first)
    wait_until(lambda: node.status()["outcomes"]["duplicate"] == 1)
    assert node.stored() == [second]
    assert node.http("PUT", "/api/v1/documents/d", b'{"title": "c"}') == 200
    stamps = (it.body["extensions"] for it in broker.messages(facts) if "update." not in it.key)
    assert len({it["event_id"] for it in islice(stamps, 4)}) == 4


def test_a_full_queue_gets_its_facts_once_it_has_room(node: Node, broker: Broker) -> None:
    node.start(broker.table())
    limit = {"x-max-length": 1, "x-overflow": "reject-publish"}
    broker.channel.queue_declare("small", durable=True, arguments=limit)
    broker.channel.queue_bind("small", "documents", "documents.new.*")
    node.ingest(post("1"), post("2"), post("3"))
    wait_until(lambda: "is full" in node.reasons())
    assert sorted(it.body["_id"] for it in islice(broker.messages("small"), 3)) == ["1", "2", "3"]
    wait_until(node.is_ready)


def test_a_key_or_property_that_is_not_text_holds_up_nothing(node: Node, broker: Broker) -> None:
    node.start(broker.table())
    binary = pika.BasicProperties(correlation_id=b"\xff", headers={b"\xfe": 1})
    broker.channel.basic_publish("documents", POSTS, post("odd", "x" * 300_000), binary)
    broker.channel.basic_publish("documents", b"documents.ingest.\xff", b"{")  # type: ignore[arg-type]
    broker.send(POSTS, post("next"))
    wait_until(lambda: len(node.stored()) == 2)
    assert node.quarantine()[0]["file"] == "rabbitmq:documents/documents.ingest.?"
    assert node.route("rabbitmq")["counts"]["disconnections"] == 0
