"""Who may connect over TCP, and what each key may do."""

from typing import Any

import pytest
import zmq
from zmq.utils import z85

from support import Client, Node, Subscriber, document, post, route, table, target, wait_until

PEERS: dict[str, dict[str, Any]] = {
    "full": {"scopes": ["documents:read", "documents:write"], "datasets": ["*"]},
    "reader": {"scopes": ["documents:read"], "datasets": ["*"]},
    "writer": {"scopes": ["documents:write"], "datasets": ["*"]},
    "operator": {"scopes": ["domains:read"], "datasets": ["*"]},
    "chat": {"scopes": ["documents:read", "documents:write"], "datasets": ["chat"]},
    "social": {
        "scopes": ["documents:read", "documents:write"],
        "datasets": ["*"],
        "domains": ["socmint"],
    },
}


def start(node: Node, pattern: str, **settings: Any) -> None:
    node.keygen("node")
    node.keygen("stranger")
    node.start(
        route(
            "r", pattern, bind="tcp://127.0.0.1:0", secret_key_file="node.key_secret", **settings
        ),
        *(table(f"[peers.{n}]", public_key=node.keygen(n), **peer) for n, peer in PEERS.items()),
    )


def client(node: Node, key: str) -> Client:
    return Client(node.connect(zmq.DEALER, "r", key=key))


@pytest.mark.parametrize("key", ["stranger", "", "reader"], ids=lambda key: key or "plaintext")
def test_pull_takes_nothing_from(node: Node, key: str) -> None:
    start(node, "pull")
    node.connect(zmq.PUSH, "r", key=key, then=[post("refused")])
    node.wait_for("r", handshakes_failed=1)
    node.connect(zmq.PUSH, "r", key="writer").send(post("admitted"))
    wait_until(node.stored)
    assert node.stored() == [post("admitted")]
    assert node.route("r")["counts"]["received"] == 1


@pytest.mark.parametrize("key", ["stranger", "", "writer"], ids=lambda key: key or "plaintext")
def test_router_answers_nothing_to(node: Node, key: str) -> None:
    start(node, "router", peers=["full"])
    refused = node.connect(zmq.DEALER, "r", key=key, then=[b'{"op": "ingest"}', post("refused")])
    node.wait_for("r", handshakes_failed=1)
    assert client(node, "full").code("ingest", post("admitted")) == "ok"
    assert node.stored() == [post("admitted")]
    assert node.route("r")["counts"]["received"] == 1
    assert not refused.poll(0)


@pytest.mark.parametrize(
    "key", ["stranger", "", "writer", "chat", "social"], ids=lambda key: key or "plaintext"
)
def test_xpub_says_nothing_to(node: Node, key: str) -> None:
    start(node, "xpub")
    refused = node.connect(zmq.SUB, "r", key=key)
    refused.subscribe("")
    node.wait_for("r", handshakes_failed=1)
    admitted = Subscriber(node.connect(zmq.SUB, "r", key="reader"), node.ingest, "")
    node.ingest(post("a", dataset="chat"))
    assert [body for _, body in admitted.heard()] == [post("a", dataset="chat")]
    assert not refused.poll(0)


def test_a_key_may_do_only_what_its_scopes_allow(node: Node) -> None:
    start(node, "router")
    node.ingest(post("a"), post("secret", handling={"sensitive": True}))
    reader, writer, operator = (client(node, key) for key in ("reader", "writer", "operator"))
    assert reader.code("get", key="a") == "ok"
    assert reader.code("get", key="secret") == "not-found"
    assert reader.code("ingest", post("b")) == "forbidden"
    assert reader.code("status") == "forbidden"
    assert writer.code("get", key="a") == "forbidden"
    assert writer.code("ingest", target("t")) == "forbidden"
    assert writer.code("ingest", post("secret", version=2)) == "forbidden"
    assert operator.code("health", to="cyber") == "ok"
    assert operator.code("stop", to="cyber") == "forbidden"
    assert (len(node.stored()), node.quarantine()) == (2, [])


def test_the_route_narrows_a_key(node: Node) -> None:
    start(node, "router", scopes=["documents:write"], datasets=["demo"])
    full = client(node, "full")
    assert full.code("ingest", post("a")) == "ok"
    assert full.code("ingest", post("b", dataset="other")) == "forbidden"
    assert full.code("get", key="a") == "forbidden"


@pytest.mark.parametrize("pattern", ["router", "pull"])
@pytest.mark.parametrize("key", ["chat", "social"])
def test_a_key_keeps_to_its_datasets_and_domains(node: Node, key: str, pattern: str) -> None:
    start(node, pattern)
    theirs, outside, inside = document("theirs"), document("new"), post("a", dataset="chat")
    takeover = post("theirs", dataset="chat", version=2)
    node.ingest(theirs)
    if pattern == "router":
        narrow = client(node, key)
        assert narrow.code("ingest", outside, takeover, inside) == "forbidden"
        assert narrow.code("get", key="theirs") == "not-found"
        assert narrow.code("get", key="a") == "ok"
    else:
        node.connect(zmq.PUSH, "r", key=key).send(b"\n".join([outside, takeover, inside]))
    wait_until(lambda: inside in node.stored())
    assert (node.stored(), node.quarantine()) == ([theirs, inside], [])


def test_a_key_that_looks_like_a_variable_is_taken_as_it_is(node: Node) -> None:
    key = "0${AB}" + "0" * 34
    assert len(z85.decode(key)) == 32
    node.keygen("node")
    node.start(
        route("r", "router", bind="tcp://127.0.0.1:0", secret_key_file="node.key_secret"),
        f"[peers.odd]\npublic_key = '{key}'\nscopes = ['documents:read']\ndatasets = ['*']",
    )
    assert node.route("r")["ready"]
