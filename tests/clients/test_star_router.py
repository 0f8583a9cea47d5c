"""The node as a Star Router broker, and as the client of one."""

import json
import time
from typing import Any

import pytest
import zmq

from support import Json, Node, Subscriber, document, post, route, serial, target, wait_until

HEARTBEAT, NEW, UPDATE, REGISTER, TARGET = b"0", b"3", b"6", b"7", b"8"
ACK, NACK = b"1", b"2"
SCOPES = ["documents:read", "documents:write", "targets:dispatch", "domains:read"]
ANY_PORT = "tcp://127.0.0.1:0"


def now() -> bytes:
    return b"%d" % time.time()


def call(**fields: Any) -> bytes:
    return target(f"call:{next(serial)}", extensions={"starplane": {"reply_to": "me", **fields}})


class Member:
    """A registered client of the node's broker."""

    def __init__(self, node: Node, service: str, *topics: str) -> None:
        self.source = f"{service}-{next(serial):04}".encode()
        self.dealer = node.connect(zmq.DEALER, "broker")
        assert self.command(REGISTER, service) == ACK
        self.sub = Subscriber(
            node.connect(zmq.SUB, "broker", which=1),
            lambda mark: self.command(NEW, "documents.new.org", mark),
            self.source.decode(),
            *topics,
        )

    def send(self, *frames: bytes) -> bytes:
        self.dealer.send_multipart(frames)
        (reply,) = self.dealer.recv_multipart()
        return bytes(reply)

    def command(self, type: bytes, topic: str, payload: bytes = b"") -> bytes:
        id = b"m%d" % next(serial)
        return self.send(b"", b"SC01", self.source, id, now(), type, topic.encode(), payload)

    def heard(self) -> list[bytes]:
        return [body for topic, body in self.sub.heard() if topic != "documents.new.org"]

    def call(self, **fields: Any) -> Json:
        assert self.command(TARGET, "starplane", call(**fields)) == ACK
        topic, *_, payload = self.sub.socket.recv_multipart()
        assert topic == self.source
        return dict(json.loads(payload)["extensions"]["starplane"]["reply"])


@pytest.fixture
def me(node: Node) -> Member:
    addresses = {"bind": ANY_PORT, "publications": ANY_PORT, "plaintext": True}
    node.start(route("broker", "star-router", scopes=SCOPES, publish_derived=True, **addresses))
    return Member(node, "me", "posts", "url")


def test_a_document_is_stored_and_then_published(node: Node, me: Member) -> None:
    before = int(now())
    for type, body in ((NEW, post("a")), (UPDATE, post("a", "the same version, edited"))):
        assert me.send(b"", b"SC01", me.source, b"id" + type, b"5", type, b"posts", body) == ACK
        assert node.command("get", "a") == [body]
        topic, source, id, seconds, *rest = me.sub.socket.recv_multipart()
        assert (topic, source, id, rest) == (b"posts", me.source, b"id" + type, [type, body])
        assert int(seconds) >= before


def test_only_what_is_valid_and_public_is_published(node: Node, me: Member) -> None:
    secret = post("secret", "https://a.example/", handling={"sensitive": True})
    assert me.command(NEW, "posts", secret) == ACK
    assert me.command(NEW, "posts", post("a", "https://public.example/")) == ACK
    assert me.command(NEW, "posts", post("a", "conflict")) == NACK
    assert me.command(NEW, "posts", post("b", nope=1)) == NACK
    assert [q["error"] for q in node.quarantine()] == ["conflict", "undeclared_field"]
    heard = [me.sub.socket.recv_multipart() for _ in range(2)]
    assert sorted(m[0] for m in heard) == [b"posts", b"url"]
    assert all(b"public.example" in m[-1] for m in heard)
    assert me.heard() == []


def test_members_take_turns_at_targets(node: Node, me: Member) -> None:
    members = [Member(node, "probe") for _ in range(2)]
    targets = [target(f"target:{n}") for n in range(4)]
    assert [me.command(TARGET, "probe", t) for t in targets] == [ACK] * 4
    assert sorted(member.heard() for member in members) == [targets[0::2], targets[1::2]]
    assert node.command("export", "--dtype", "target") == []


def test_a_target_for_the_node_is_stored(node: Node, me: Member) -> None:
    assert me.command(TARGET, "starplane", target("a")) == ACK
    assert me.command(TARGET, "bbp", target("b")) == ACK
    assert me.command(TARGET, "cyber", target("routed-to-bbp")) == NACK
    assert node.command("export", "--dtype", "target") == [target("a"), target("b")]


def test_each_bad_command_gets_one_refusal(node: Node, me: Member) -> None:
    other = Member(node, "other")
    beat = [b"", b"SC01", me.source, b"m", now(), HEARTBEAT, b"me", b""]
    for frames in (beat[:-1], [*beat, b""], beat[1:], [b"", b"SC02", *beat[2:]]):
        assert me.send(*frames) == NACK, frames
    assert other.send(*beat) == NACK
    assert other.send(*beat[:5], REGISTER, b"me", b"") == NACK
    assert me.send(b"", b"SC01", b"unregistered-1", *beat[3:]) == NACK
    for type in (b"1", b"2", b"4", b"5", b"9"):
        assert me.command(type, "posts", post("a")) == NACK, type
    for service in ("starplane", "socmint", "socmint/default"):
        assert me.command(REGISTER, service) == NACK, service
    assert me.command(TARGET, "nobody", target("t")) == NACK
    assert me.command(TARGET, "other", document("not-a-target")) == NACK
    assert me.send(*beat) == ACK
    assert me.heard() == other.heard() == []


def test_pipelined_replies_keep_their_order(me: Member) -> None:
    commands = [(NEW, post("a"), ACK), (b"9", b"", NACK), (NEW, b"{", NACK), (HEARTBEAT, b"", ACK)]
    for n, (type, body, _) in enumerate(commands * 10):
        me.dealer.send_multipart([b"", b"SC01", me.source, b"%d" % n, now(), type, b"me", body])
    assert [me.dealer.recv() for _ in range(40)] == [reply for *_, reply in commands * 10]


def test_older_clients_are_understood(node: Node, me: Member) -> None:
    for type in (REGISTER, HEARTBEAT):
        assert me.send(b"", b"SC01", me.source, b"", b"0", type, b"me", b'""') == ACK
    quoted = json.dumps(post("a").decode()).encode()
    assert me.command(NEW, "posts", quoted) == ACK
    assert (node.command("get", "a"), me.heard()) == ([post("a")], [quoted])


def test_the_broker_beats(me: Member) -> None:
    me.sub.socket.subscribe("broker")
    topic, _, _, _, type, payload = me.sub.socket.recv_multipart()
    assert (topic, type, payload) == (b"broker", HEARTBEAT, b"")


def test_calls_are_answered_and_not_stored(node: Node, me: Member) -> None:
    health = me.call(request={"op": "health", "to": "socmint", "id": 1})
    assert (health["id"], health["result"]["state"]) == (1, "ready")
    documents = b"\n".join([post("a"), post("secret", handling={"sensitive": True})]).decode()
    assert me.call(request={"op": "ingest"}, documents=documents)["result"]["accepted"] == 2
    assert me.call(request={"op": "get", "key": "a"})["result"] == json.loads(post("a"))
    assert me.call(request={"op": "get", "key": "secret"})["code"] == "not-found"
    assert me.call(request={"op": "stop", "to": "socmint"})["code"] == "forbidden"
    assert node.command("export", "--dtype", "target") == []


class Broker:
    """A broker that the node has joined. An old one answers and publishes everything twice."""

    def __init__(self, node: Node, repeats: int) -> None:
        self.repeats = repeats
        self.router, self.pub = node.socket(zmq.ROUTER), node.socket(zmq.XPUB)
        self.router.bind(f"ipc://{node.folder}/commands")
        self.pub.bind(f"ipc://{node.folder}/publications")
        addresses = {"connect": "ipc://commands", "publications": "ipc://publications"}
        node.start(route("stack", "star-router", scopes=SCOPES, **addresses))
        self.source, service, _ = self.expect(REGISTER)
        assert service == b"starplane"
        assert self.source.startswith(b"starplane-")
        while self.pub.recv() != b"\1":
            pass

    def expect(self, wanted: bytes, reply: bytes = ACK) -> tuple[bytes, bytes, bytes]:
        """Accepts commands until one of this type comes. Gives its source, topic and payload."""
        while True:
            peer, empty, header, source, id, seconds, type, topic, payload = (
                self.router.recv_multipart()
            )
            assert (empty, header, bool(id), seconds.isdigit()) == (b"", b"SC01", True, True)
            for _ in range(self.repeats):
                self.router.send_multipart([peer, reply if type == wanted else ACK])
            if type == wanted:
                return source, topic, payload

    def publish(self, topic: bytes, type: bytes, payload: bytes) -> None:
        message = [topic, b"me-0001", b"m%d" % next(serial), now(), type, payload]
        for _ in range(self.repeats):
            self.pub.send_multipart(message)


old_and_new = pytest.mark.parametrize("repeats", [2, 1], ids=["old", "new"])


@old_and_new
def test_a_client_stores_what_it_hears_once(node: Node, repeats: int) -> None:
    broker = Broker(node, repeats)
    broker.publish(b"broker", HEARTBEAT, b"")
    broker.publish(b"Post", NEW, post("a"))
    broker.publish(b"Post", UPDATE, post("a", "edited"))
    broker.publish(b"Post", NEW, json.dumps(post("quoted").decode()).encode())
    broker.publish(b"Post", NEW, post("bad", nope=1))
    broker.publish(b"probe-0001", NEW, target("theirs"))
    broker.publish(broker.source, NEW, target("ours"))
    wait_until(lambda: target("ours") in node.stored())
    assert node.stored() == [post("a", "edited"), post("quoted"), target("ours")]
    assert [q["error"] for q in node.quarantine()] == ["undeclared_field"]
    assert node.own.ask("status")["result"]["outcomes"]["duplicate"] == 0


@old_and_new
def test_a_client_answers_each_call_once(node: Node, repeats: int) -> None:
    broker = Broker(node, repeats)
    for id in range(3):
        broker.publish(broker.source, NEW, call(request={"op": "ping", "id": id}))
        source, service, payload = broker.expect(TARGET)
        assert (source, service) == (broker.source, b"me")
        assert json.loads(payload)["extensions"]["starplane"]["reply"]["id"] == id
    node.ingest(payload)  # A new broker refuses a reply that is not a valid target.


def test_a_client_registers_again_after_a_refusal(node: Node) -> None:
    broker = Broker(node, repeats=1)
    assert broker.expect(HEARTBEAT, NACK)[:2] == (broker.source, b"starplane")
    assert broker.expect(REGISTER)[:2] == (broker.source, b"starplane")
