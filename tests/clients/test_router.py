"""DEALER and REQ against a `router` route, in both codecs."""

import json
import struct

import pytest
import zmq

import packet
from support import Client, Node, document, post, route


@pytest.fixture(params=["ndjson", "rkyv"])
def client(node: Node, request: pytest.FixtureRequest) -> Client:
    small_mailbox = '[actors."socmint/default"]\nmailbox = { records_max = 100 }'
    node.start(route("api", "router", codec=request.param), small_mailbox)
    return Client(node.connect(zmq.DEALER, "api"), request.param)


def test_req_is_answered(node: Node, client: Client) -> None:
    req = Client(node.connect(zmq.REQ, "api"), client.codec)
    assert req.ask("ping")["result"] == node.command("--version")[0].split()[1].decode()
    assert req.code("ingest", post("a")) == "ok"
    assert req.ask("get", key="a")["document"] == post("a")


def test_an_answered_ingest_survives_a_kill(node: Node, client: Client) -> None:
    assert client.code("ingest", post("a"), post("b")) == "ok"
    node.process.kill()
    node.process.wait()
    assert node.stored() == [post("a"), post("b")]


def test_every_record_has_one_outcome(client: Client) -> None:
    a, conflict, invalid = post("a"), post("a", "other"), post("c", nope=1)
    reply = client.ask("ingest", a, a, conflict, post("b"), post("b", version=2), invalid)
    refused = reply["result"].pop("refused")
    assert reply["code"] == "conflict"
    assert reply["result"] == dict(
        read=6, accepted=2, updated=1, duplicate=1, conflict=1, rejected=1
    )
    assert [(r["position"], r["line"], r["error"]) for r in refused] == [
        (2, 3, "conflict"),
        (5, 6, "undeclared_field"),
    ]
    assert refused[1]["path"] == "$.nope"
    assert client.code("ingest", invalid, conflict) == "invalid"
    result = client.ask("ingest", *[invalid] * 1500)["result"]
    assert (result["rejected"], len(result["refused"])) == (1500, 1024)


def test_get_gives_the_bytes_that_were_sent(client: Client) -> None:
    odd = post("a", "Fähre").replace(b'"version": 1', b'"version" :\t1.0')
    assert client.code("ingest", odd) == "ok"
    reply = client.ask("get", key="a")
    assert (reply["result"], reply["document"]) == (True, odd)
    assert client.code("get", key="b") == "not-found"


def test_status_and_state(node: Node, client: Client) -> None:
    node.ingest(post("a"), post("b"))
    assert client.ask("status")["result"]["outcomes"]["accepted"] == 2
    assert client.ask("status", to="socmint")["result"]["name"] == "socmint"
    assert client.code("health", to="nowhere") == "not-found"
    for op in ("state", "peek"):
        (activity,) = client.ask(op, to="socmint", key="ferrybot")["result"]["states"]
        assert activity["state"]["documents"] == 2


@pytest.mark.parametrize("to", ["socmint", "socmint/default"])
def test_an_old_generation_is_refused(node: Node, client: Client, to: str) -> None:
    old = client.ask("health", to=to)["result"]["generation"]
    new = client.ask("restart", to=to, generation=old)["result"]["generation"]
    assert new > old
    stale = client.ask("ingest", post("stale"), to=to, generation=old)
    assert (stale["code"], "detail" in stale) == ("stale-authority", True)
    assert client.code("stop", to=to, generation=old) == "stale-authority"
    assert client.code("ingest", post("fresh"), to=to, generation=new) == "ok"
    assert client.code("ingest", post("elsewhere"), to="cyber") != "ok"
    assert node.stored() == [post("fresh")]


def test_a_stopped_domain_takes_records_up_to_its_bound(client: Client) -> None:
    assert client.ask("stop", to="socmint")["result"]["state"] == "stopped"
    assert client.code("ingest", post("a"), to="socmint") == "dependency-unavailable"
    assert client.code("ingest", *(post(f"post:{n}") for n in range(100))) == "ok"
    full = client.ask("ingest", post("a"), document("no-domain"))
    assert full["code"] == "overloaded"
    assert (full["result"]["overloaded"], full["result"]["accepted"]) == (1, 1)
    assert "socmint" in json.dumps(full["result"]["overload"])
    assert client.ask("start", to="socmint")["result"]["ready"]
    (activity,) = client.ask("state", to="socmint", key="ferrybot")["result"]["states"]
    assert activity["state"]["documents"] == 100


def test_a_late_request_has_no_effect(node: Node, client: Client) -> None:
    assert client.code("ingest", post("late"), deadline_ms=1) == "deadline-exceeded"
    assert client.code("stop", to="socmint", deadline_ms=1) == "deadline-exceeded"
    assert client.code("ingest", post("early"), to="socmint", deadline_ms=2**64 - 1) == "ok"
    assert node.stored() == [post("early")]
    node.wait_for("api", expired=2)


def test_pipelined_requests_are_matched_by_id_and_stored_in_order(
    node: Node, client: Client
) -> None:
    documents = {client.send("ingest", d): d for d in (document(f"n:{n}") for n in range(200))}
    gets = [client.send("get", key="absent") for _ in range(20)]
    codes = {r["id"]: r["code"] for r in (client.receive() for _ in range(220))}
    assert codes.keys() == {*documents, *gets}
    assert {codes[id] for id in gets} == {"not-found"}
    assert {codes[id] for id in documents} <= {"ok", "overloaded"}
    assert node.stored() == [d for id, d in documents.items() if codes[id] == "ok"] != []


def test_an_incomplete_request_is_a_protocol_error(client: Client) -> None:
    for op in ("nonsense", "get", "health", "stop", "state"):
        assert client.code(op) == "protocol-error", op


def test_an_id_is_repeated_if_it_can_be_read(node: Node) -> None:
    node.start(route("api", "router", message_bytes_max="64KiB"))
    client = Client(node.connect(zmq.DEALER, "api"))
    for frames, id, code in [
        ([b'{"op": "ping", "id": {"a": [1, "b"]}}'], {"a": [1, "b"]}, "ok"),
        ([b"not json"], None, "protocol-error"),
        ([b'{"op": "ping", "id": 1, "nope": 1}'], 1, "protocol-error"),
        ([b'{"op": "ingest", "id": 2}'], 2, "protocol-error"),
        ([b'{"op": "ingest", "id": 3}', post("a"), post("b")], 3, "protocol-error"),
        ([b'{"op": "ingest", "id": 4}', post("c", "x" * 70_000)], 4, "protocol-error"),
    ]:
        client.socket.send_multipart(frames)
        reply = client.receive()
        assert (reply["id"], reply["code"]) == (id, code)
    assert node.stored() == []


def test_a_packet_that_breaks_a_rule_is_refused_whole(node: Node) -> None:
    node.start(route("api", "router", codec="rkyv"))
    client = Client(node.connect(zmq.DEALER, "api"), "rkyv")
    good = packet.pack("rkyv", post("a"), post("b"))
    head = len(good) - packet.HEAD.size
    payload = head - 8
    for fault, (offset, layout, value) in {
        "magic": (0, "B", 0),
        "version": (6, "<H", 2),
        "length": (8, "<I", len(good) + 1),
        "overlap": (payload, "<I", 12),
        "span past the end": (payload + 4, "<I", len(good) + 1),
        "restricted": (head + 32, "B", 2),
        "start of the entries": (head + 49, "<i", -50),
        "number of entries": (head + 53, "<I", 2**32 - 1),
    }.items():
        bad = bytearray(good)
        struct.pack_into(layout, bad, offset, value)
        client.socket.send(bad)
        assert client.receive()["code"] == "protocol-error", fault
    assert node.stored() == []


def test_the_head_of_a_reply_is_the_requests(node: Node) -> None:
    node.start(route("api", "router", codec="rkyv"))
    dealer = node.connect(zmq.DEALER, "api")
    dealer.send(packet.Packet("health", id=2**63, epoch=7, generation=1, to="cyber").write())
    r = packet.read(dealer.recv())
    assert (r.verb, r.id, r.epoch, r.generation, r.to) == ("ok", 2**63, 7, 1, "cyber")
