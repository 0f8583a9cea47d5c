"""PUSH into a `pull` route."""

import json

import zmq

from packet import pack
from support import Node, both_codecs, document, route, wait_until


@both_codecs
def test_documents_are_stored_in_order_one_or_many_to_a_frame(node: Node, codec: str) -> None:
    node.start(route("in", "pull", codec=codec))
    push = node.connect(zmq.PUSH, "in")
    documents = [document(f"note:{n}") for n in range(1000)]
    for single in documents[:500]:
        push.send(pack(codec, single))
    push.send(pack(codec, *documents[500:]))
    wait_until(lambda: len(node.stored()) == len(documents))
    assert node.stored() == documents


def test_a_frame_may_have_any_layout_of_a_file(node: Node) -> None:
    node.start(route("in", "pull"))
    push = node.connect(zmq.PUSH, "in")
    a, b, c, d, e = (json.loads(document(id)) for id in "abcde")
    push.send_json([a, b])
    push.send_json(c, indent=2)
    push.send_string(f"\ufeff{json.dumps(d)}\r\n\r\n{json.dumps(e)}\r\n")
    wait_until(lambda: len(node.stored()) == 5)
    assert [json.loads(line) for line in node.stored()] == [a, b, c, d, e]


@both_codecs
def test_a_bad_record_is_quarantined_and_costs_no_neighbour(node: Node, codec: str) -> None:
    node.start(route("in", "pull", codec=codec))
    push = node.connect(zmq.PUSH, "in")
    a, b, c = map(document, "abc")
    undeclared, conflict, cut = document("x", nope=1), document("a", title="other"), b[:50]
    push.send(pack(codec, a, undeclared, conflict, b, cut))
    push.send(pack(codec, c))
    node.wait_for("in", records_refused=3)
    wait_until(lambda: c in node.stored())
    assert node.stored() == [a, b, c]
    assert {(q["error"], q["record"].encode()) for q in node.quarantine()} == {
        ("undeclared_field", undeclared),
        ("conflict", conflict),
        ("invalid_json", cut),
    }


@both_codecs
def test_a_bad_message_is_counted_and_its_start_kept(node: Node, codec: str) -> None:
    node.start(route("in", "pull", codec=codec, message_bytes_max="64KiB"))
    push = node.connect(zmq.PUSH, "in")
    push.send_multipart([pack(codec, document("two-frames")), pack(codec, document("second"))])
    push.send(pack(codec, document("long", title="x" * 70_000)))
    push.send(pack(codec, document("good")))
    node.wait_for("in", malformed=1, oversized=1)
    wait_until(lambda: node.stored() and len(node.quarantine()) == 2)
    assert node.stored() == [document("good")]


def test_sigterm_stores_what_was_taken(node: Node) -> None:
    node.start(route("in", "pull"))
    documents = [document(f"note:{n}") for n in range(2000)]
    node.connect(zmq.PUSH, "in").send(pack("ndjson", *documents))
    node.wait_for("in", received=1)
    node.stop()
    assert node.stored() == documents
