"""Documents on their way out, by `xpub` and `push`, and through `xsub`."""

import json

import zmq

import packet
from support import Node, Subscriber, both_codecs, document, post, route, wait_until

CASEWORK = '[datasets.casework.routes]\n"*" = { to = "humint" }'
RESTRICTED = [
    post("sensitive", "https://a.example/", handling={"sensitive": True}),
    post("internal", "https://b.example/", handling={"visibility": "internal"}),
    post("humint", "https://c.example/", dataset="casework"),
]


@both_codecs
def test_commits_are_published_byte_for_byte(node: Node, codec: str) -> None:
    node.start(route("out", "xpub", codec=codec))
    everything = Subscriber(node.connect(zmq.SUB, "out"), node.ingest, "", codec=codec)
    updates = Subscriber(node.connect(zmq.SUB, "out"), node.ingest, "documents.upd", codec=codec)
    everything.heard()
    odd = post("a", "Fähre").replace(b'"version": 1', b'"version" :\t1.0')
    large, update = document("large", title="x" * 130_500), post("a", version=2)
    node.own.ask("ingest", odd, odd, post("a", "conflict"), post("b", nope=1), update, large)
    first, second, (topic, stub) = everything.heard()
    assert first == ("documents.new.social-media-post", odd)
    assert second == ("documents.updated.social-media-post", update)
    assert (topic, json.loads(stub)) == ("documents.large.document", {"_id": "large"})
    assert [m for m in updates.heard() if m[0] != "documents.new.org"] == [second]


@both_codecs
def test_restricted_documents_and_their_links_are_never_published(node: Node, codec: str) -> None:
    node.start(route("out", "xpub", codec=codec), CASEWORK)
    sub = Subscriber(node.connect(zmq.SUB, "out"), node.ingest, "", codec=codec)
    node.ingest(*RESTRICTED, document("large", title="x" * 200_000, handling={"sensitive": True}))
    assert node.own.code("ingest", post("flagged", "https://d.example/"), restricted=True) == "ok"
    node.ingest(post("public", "https://public.example/"))
    wait_until(lambda: len(node.command("export", "--dtype", "url", "--dtype", "relation")) == 10)
    heard = {topic: json.loads(body) for topic, body in sub.heard()}
    assert node.route("out")["counts"]["withheld"] == 13
    assert len(heard) == 3
    assert heard["documents.new.social-media-post"]["_id"] == "public"
    assert heard["documents.new.url"]["data"]["host"] == "public.example"
    assert heard["documents.new.relation"]["data"]["subject"] == "public"


def test_a_route_sends_only_its_datasets_and_dtypes(node: Node) -> None:
    node.start(route("out", "xpub", datasets=["demo"], dtypes=["org", "social-media-post"]))
    sub = Subscriber(node.connect(zmq.SUB, "out"), node.ingest, "")
    node.ingest(post("a", dataset="other"), document("b"), post("c"))
    assert sub.heard() == [("documents.new.social-media-post", post("c"))]


@both_codecs
def test_events_need_domains_read(node: Node, codec: str) -> None:
    scopes = ["documents:read", "domains:read"]
    node.start(route("ops", "xpub", codec=codec, scopes=scopes), route("out", "xpub"))
    ops = Subscriber(node.connect(zmq.SUB, "ops"), node.ingest, "events.", codec=codec)
    out = Subscriber(node.connect(zmq.SUB, "out"), node.ingest, "")
    assert node.own.code("stop", to="cyber") == "ok"
    while (message := ops.socket.recv_multipart())[0] != b"events.component.stopped":
        pass
    event = json.loads(packet.unpack(codec, message[1])[0])
    assert (event["domain"], event["event_type"]) == ("cyber", "component.stopped")
    assert out.heard() == []


@both_codecs
def test_xsub_stores_the_documents_that_it_hears(node: Node, codec: str) -> None:
    node.start(route("in", "xsub", codec=codec))
    publisher = node.connect(zmq.XPUB, "in")
    assert {publisher.recv()[:14] for _ in range(2)} == {b"\1documents.new", b"\1documents.upd"}
    for topic, body in [
        (b"weather", post("a")),
        (b"documents.new.social-media-post", post("b")),
        (b"documents.updated.social-media-post", post("c", version=2)),
    ]:
        publisher.send_multipart([topic, packet.pack(codec, body, verb="event")])
    wait_until(lambda: post("c", version=2) in node.stored())
    assert node.stored() == [post("b"), post("c", version=2)]


@both_codecs
def test_the_proxy_passes_what_is_valid_and_public(node: Node, codec: str) -> None:
    node.start(
        route("in", "xsub", codec=codec, forward_to="out"),
        route("out", "xpub", codec=codec, datasets=["demo", "casework"]),
        CASEWORK,
    )
    publisher = node.connect(zmq.PUB, "in")

    def publish(body: bytes, topic: str = "documents.new.org") -> None:
        publisher.send_multipart([topic.encode(), packet.pack(codec, body, verb="event")])

    sub = Subscriber(node.connect(zmq.SUB, "out"), publish, "", codec=codec)
    posts = "documents.new.social-media-post"
    for body in (*RESTRICTED, post("a", nope=1), post("b", dataset="other"), b"fog", post("c")):
        publish(body, posts)
    for body in (*RESTRICTED, b"fog"):
        publish(body, "weather")
    assert sub.heard() == [(posts, post("c")), ("weather", b"fog")]
    assert node.stored() == []


def test_push_shares_documents_among_workers(node: Node) -> None:
    node.start(route("work", "push"))
    workers = [node.connect(zmq.PULL, "work") for _ in range(2)]
    shares: list[list[bytes]] = [[], []]
    sent: list[bytes] = []

    def collect() -> int:
        for worker, share in zip(workers, shares, strict=True):
            while worker.poll(0):
                share.append(worker.recv())
        return sum(map(len, shares))

    def send_one_more() -> bool:
        sent.append(document(f"note:{len(sent)}"))
        node.ingest(sent[-1])
        wait_until(lambda: collect() == len(sent))
        return all(shares)

    wait_until(send_one_more)
    assert sorted(shares[0] + shares[1]) == sorted(sent)


def test_push_starts_at_the_beginning_and_keeps_its_cursor(node: Node) -> None:
    work = route("work", "push", codec="rkyv")
    node.start(work)
    node.ingest(document("secret", handling={"sensitive": True}), document("a"))
    worker = node.connect(zmq.PULL, "work")
    first = packet.read(worker.recv())
    assert first.verb == "ingest"
    assert [(e.payload, e.key, e.dataset) for e in first.envelopes] == [
        (document("a"), b"a", b"demo")
    ]
    node.stop()
    node.start(work)
    node.ingest(document("b"))
    second = packet.read(worker.recv())
    assert [e.payload for e in second.envelopes] == [document("b")]
    assert second.epoch > first.epoch
    assert second.envelopes[0].trace > first.envelopes[0].trace


def test_push_sends_restricted_documents_with_that_scope(node: Node) -> None:
    node.start(route("work", "push", scopes=["documents:read", "documents:restricted"]))
    node.ingest(RESTRICTED[0])
    assert node.connect(zmq.PULL, "work").recv() == RESTRICTED[0]
