"""Live sources, and the radio and social formats through each bridge."""

import http.client
import json
import re
import socket
import subprocess
import time
import tomllib
from collections.abc import Callable
from contextlib import ExitStack, closing
from email.utils import formatdate
from pathlib import Path
from typing import Any

import pyais
import pytest
import zmq

from platforms import (
    EPOCH_US,
    TOKEN,
    Jetstream,
    Mastodon,
    Receiver,
    beast,
    commit,
    identification,
    status,
    timestamp,
)
from stack import Broker
from support import PATIENCE_S, Client, Json, Node, route, table, wait_until

POST = "social-media-post"


@pytest.fixture
def jetstream(cleanup: ExitStack) -> Jetstream:
    return Jetstream(cleanup)


@pytest.fixture
def mastodon(cleanup: ExitStack) -> Mastodon:
    return Mastodon(cleanup)


def documents(node: Node, dtype: str) -> list[Json]:
    return [json.loads(line) for line in node.command("export", "--dtype", dtype)]


def texts(node: Node) -> list[str]:
    return sorted(post["data"]["content"] for post in documents(node, POST))


def events(node: Node, kind: str) -> list[Json]:
    return [e["data"] for e in documents(node, "event") if e["data"]["event_kind"] == kind]


def values(node: Node, field: str) -> set[Any]:
    return {o["data"]["value"].get(field) for o in documents(node, "observation")} - {None}


def settles(read: Callable[[], object], wanted: object) -> None:
    """Waits for a value, and shows the difference if it never comes."""
    try:
        wait_until(lambda: read() == wanted)
    except AssertionError:
        assert read() == wanted


def kill(node: Node) -> None:
    node.process.kill()
    node.process.wait()


# Jetstream


def history(seconds: int) -> list[Json]:
    """An event each second: posts with links, and edits and deletions of earlier ones."""
    return [
        commit(n, n - 48, None)
        if n > 50 and n % 10 == 9
        else commit(n, n - 43, f"edit {n}", "update")
        if n > 50 and n % 10 == 5
        else commit(n, n, f"post {n} https://h{n % 20}.example/")
        for n in range(seconds)
    ]


def test_a_kill_in_a_replay_leaves_no_gap_and_no_double(
    new_node: Callable[[], Node], jetstream: Jetstream
) -> None:
    node, control, replay = new_node(), new_node(), history(900)
    (control.folder / "all").write_text("\n".join(map(json.dumps, replay)))
    control.command("ingest", "--format", "bluesky", "all")
    expected = sorted(control.stored())
    assert len(expected) > 1200

    jetstream.publish(*replay[:200])
    node.start(jetstream.table())
    wait_until(lambda: any(text.startswith("post 198 ") for text in texts(node)))
    node.stop()
    node.start(*node.tables)
    wait_until(lambda: len(jetstream.visits) == 2)
    # A trickle that outlasts a saving of the cursor, and then a burst that the kill cuts short.
    for event in replay[200:260]:
        jetstream.publish(event)
        time.sleep(0.02)
    jetstream.publish(*replay[260:600])
    kill(node)
    jetstream.publish(*replay[600:])
    node.start(*node.tables)
    settles(lambda: sorted(node.stored()), expected)
    (first,), (second,), (third,) = (visit.query["cursor"] for visit in jetstream.visits)
    assert (int(first), int(second)) == (1, replay[194]["time_us"])
    assert int(second) <= int(third) <= replay[594]["time_us"]
    assert node.quarantine() == []


def test_a_dropped_jetstream_is_resumed_with_its_filters(node: Node, jetstream: Jetstream) -> None:
    query = "wantedCollections=app.bsky.feed.post&compress=true&wantedCollections=app.x.*"
    node.start(jetstream.table(query))
    jetstream.wait_for_listener()
    jetstream.publish(commit(100, 1, "before"))
    settles(lambda: texts(node), ["before"])
    with jetstream.lock:
        jetstream.drop()
        jetstream.publish(commit(101, 2, "during"))
    settles(lambda: texts(node), ["before", "during"])
    filters = {"wantedCollections": ["app.bsky.feed.post", "app.x.*"]}
    resumed = filters | {"cursor": [str(EPOCH_US + 95_000_000)]}
    assert [visit.query for visit in jetstream.visits] == [filters, resumed]


@pytest.mark.parametrize("form", ["seconds", "date", "reset"])
def test_a_429_is_waited_out(node: Node, jetstream: Jetstream, form: str) -> None:
    allowed = []

    def headers() -> dict[str, str]:
        until = int(time.time()) + 2 if form == "date" else time.time() + 1
        allowed.append(until)
        if form == "reset":
            return {"X-RateLimit-Reset": timestamp(until)}
        return {"Retry-After": formatdate(until, usegmt=True) if form == "date" else "1"}

    jetstream.refusals.append((429, headers))
    jetstream.publish(commit(0, 0, "at last"))
    node.start(jetstream.table())
    settles(lambda: texts(node), ["at last"])
    _, second = jetstream.visits
    assert second.at >= allowed[0]


def fetch(node: Node, path: str) -> tuple[int, bytes]:
    key = (node.folder / "starplane-data/admin.key").read_text().strip()
    with closing(http.client.HTTPConnection(node.address)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        return response.status, response.read()


def test_a_deleted_post_is_gone_and_stays_gone(node: Node, jetstream: Jetstream) -> None:
    jetstream.publish(commit(0, 0, "a regret"))
    node.start(jetstream.table())
    settles(lambda: texts(node), ["a regret"])
    id = documents(node, POST)[0]["_id"]
    assert b"regret" in fetch(node, f"/api/v1/documents/{id}")[1]
    jetstream.publish(commit(1, 0, None))
    settles(lambda: texts(node), [])
    # The next connection hears the post again, as it begins five seconds back.
    jetstream.events.pop()
    node.restart()
    jetstream.publish(commit(2, 1, "later"))
    settles(lambda: texts(node), ["later"])
    assert not any(b"regret" in line for line in node.stored())
    assert not any(id.encode() in line for line in node.stored())
    assert node.command("get", id) == []
    assert "document" not in node.own.ask("get", key=id)
    for path in (f"/api/v1/documents/{id}", f"/document/{id}"):
        code, body = fetch(node, path)
        assert (code, b"regret" in body) == (404, False)


# Mastodon


def toots(ids: range) -> list[str]:
    return sorted(f"toot {id}" for id in ids)


def test_mastodon_streams_statuses_edits_and_deletions(node: Node, mastodon: Mastodon) -> None:
    node.start(mastodon.table())
    mastodon.wait_for_listener()
    mastodon.publish(range(1, 4))
    settles(lambda: texts(node), toots(range(1, 4)))
    mastodon.broadcast({"stream": ["public"], "event": "filters_changed"})
    mastodon.send("announcement.delete", "3")
    edit = status(1, "edited", edited_at="2026-03-14T09:31:00.000Z")
    mastodon.send("status.update", json.dumps(edit))
    mastodon.send("delete", "2")
    settles(lambda: texts(node), ["edited", "toot 3"])
    assert not any(b"toot 1" in line or b"toot 2" in line for line in node.stored())
    assert node.quarantine() == []
    (stream,) = (visit for visit in mastodon.visits if visit.port == mastodon.streaming_port)
    assert (stream.query, stream.authorization) == ({"stream": ["public"]}, f"Bearer {TOKEN}")
    assert TOKEN not in json.dumps(node.status())


@pytest.mark.parametrize(
    ("stream", "subscription", "timeline", "flags"),
    [
        ("public:local", {"stream": ["public:local"]}, "public", {"local"}),
        ("public:remote", {"stream": ["public:remote"]}, "public", {"remote"}),
        ("user", {"stream": ["user"]}, "home", set()),
        ("tag:färja", {"stream": ["hashtag"], "tag": ["färja"]}, "tag/f%C3%A4rja", set()),
        ("list:12", {"stream": ["list"], "list": ["12"]}, "list/12", set()),
    ],
)
def test_a_break_is_made_up_from_the_same_timeline(
    node: Node, mastodon: Mastodon, stream: str, subscription: Json, timeline: str, flags: set[str]
) -> None:
    node.start(mastodon.table(stream=stream))
    mastodon.wait_for_listener()
    mastodon.publish([95])
    settles(lambda: texts(node), ["toot 95"])
    with mastodon.lock:
        mastodon.drop()
        mastodon.publish(range(96, 190))
    settles(lambda: texts(node), toots(range(95, 190)))
    streams = [visit.query for visit in mastodon.visits if visit.port == mastodon.streaming_port]
    assert streams == [subscription] * 2
    assert len(mastodon.pages()) >= 3
    for page in mastodon.pages():
        assert page.path == f"/api/v1/timelines/{timeline}"
        assert {k for k, v in page.query.items() if v == ["true"]} == flags


def test_a_kill_while_catching_up_leaves_no_gap(node: Node, mastodon: Mastodon) -> None:
    node.start(mastodon.table())
    mastodon.wait_for_listener()
    mastodon.publish(range(1, 6))
    settles(lambda: texts(node), toots(range(1, 6)))
    node.stop()
    mastodon.drop()
    mastodon.publish(range(6, 170))
    # A new process cannot know what the last one used of its second.
    mastodon.allowance, mastodon.reset = 1, 0
    node.start(*node.tables)
    mastodon.wait_for_listener()
    # A status from the stream is durable long before the pages that lead up to it.
    mastodon.publish([170])
    wait_until(lambda: "toot 170" in texts(node) and len(mastodon.pages()) >= 3)
    kill(node)
    assert mastodon.overdrawn == 0
    mastodon.allowance = 300
    node.start(*node.tables)
    settles(lambda: texts(node), toots(range(1, 171)))
    assert node.quarantine() == []


def test_a_break_before_the_first_status_leaves_no_gap(node: Node, mastodon: Mastodon) -> None:
    mastodon.publish([1])
    node.start(mastodon.table(stream="tag:quiet"))
    mastodon.wait_for_listener()
    node.stop()
    mastodon.drop()
    mastodon.publish([2])
    node.start(*node.tables)
    mastodon.wait_for_listener()
    mastodon.publish([3])
    settles(lambda: texts(node)[-2:], ["toot 2", "toot 3"])


def test_a_wrong_token_stops_the_start_and_is_not_shown(node: Node, mastodon: Mastodon) -> None:
    command = node.configure([mastodon.table(token="wrong-91b2c3")])
    done = subprocess.run(
        [*command, "-v"], cwd=node.folder, capture_output=True, timeout=PATIENCE_S
    )
    assert done.returncode == 2
    assert re.search(rb"toots.*401", done.stderr)
    assert b"91b2c3" not in done.stdout + done.stderr


def test_a_later_401_is_reported_and_tried_again(node: Node, mastodon: Mastodon) -> None:
    node.start(mastodon.table())
    mastodon.wait_for_listener()
    mastodon.refusals += [(401, dict)] * 100
    mastodon.drop()
    wait_until(lambda: "401" in json.dumps(node.route("toots")["health_reasons"]))
    assert node.is_ready()
    mastodon.refusals.clear()
    mastodon.wait_for_listener()
    mastodon.publish([1])
    settles(lambda: texts(node), ["toot 1"])


# Receivers


def aircraft(callsign: str, address: int = 0x40001A) -> bytes:
    return beast(identification(address, callsign))


def vessel(name: str, mmsi: int = 244_000_001) -> list[bytes]:
    """The two sentences of a message of type 5."""
    parts = pyais.encode_dict({"type": 5, "mmsi": mmsi, "shipname": name}, sentence_type="VDM")
    return [f"{part}\r\n".encode() for part in parts]


def health(node: Node, sensor: str) -> list[str]:
    lines = node.command("state", "sigint/ingest", sensor)
    return [json.loads(line)["state"]["health"] for line in lines]


def test_a_receiver_may_go_away_and_come_back(node: Node, cleanup: ExitStack) -> None:
    roof = Receiver(cleanup)
    roof.leave()
    node.start(roof.table("roof", required=True))
    assert not node.is_ready()
    roof.come_back()
    roof.send(aircraft("FIRST") + aircraft("CUT", 0x400002)[:12])
    settles(lambda: values(node, "callsign"), {"FIRST"})
    wait_until(node.is_ready)
    roof.leave()
    wait_until(lambda: not node.is_ready())
    assert "roof" in node.reasons()
    roof.come_back()
    roof.send(aircraft("SECOND"))
    settles(lambda: values(node, "callsign"), {"FIRST", "SECOND"})
    assert events(node, "session-ended") == []
    node.stop()
    (session,) = events(node, "session-ended")
    assert session["start_at"] == min(
        o["data"]["observed_at"] for o in documents(node, "observation")
    )


def test_a_quiet_receiver_that_is_back_is_not_called_away(node: Node, cleanup: ExitStack) -> None:
    roof = Receiver(cleanup)
    roof.leave()
    node.start(roof.table("roof", required=True, silence_ms=600_000))
    wait_until(lambda: "refused" in node.reasons())
    roof.come_back()
    node.wait_for("roof", connections=1)
    wait_until(lambda: "refused" not in node.reasons())


def test_ais_comes_by_udp(node: Node) -> None:
    settings = {"format": "ais", "listen": "127.0.0.1:0", "plaintext": True}
    node.start(table("[[sources]]", name="harbour", **settings))
    address = "127.0.0.1", int(node.route("harbour")["addresses"][0].rpartition(":")[2])
    together, apart = b"".join(vessel("TOGETHER")), vessel("APART", 244_000_002)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for datagram in (b"\xff junk", b"", together, *(part.strip() for part in apart)):
            sender.sendto(datagram, address)
    settles(lambda: values(node, "name"), {"TOGETHER", "APART"})
    for seen in documents(node, "observation"):
        assert (seen["dataset"], seen["data"]["observer_id"]) == ("ais", "harbour")
        assert seen["data"]["attributes"]["clock"] == "arrival"


def test_a_silent_sensor_is_noticed(node: Node, cleanup: ExitStack) -> None:
    roof = Receiver(cleanup)
    node.start(roof.table("roof", silence_ms=1000, session_gap_ms=1000))

    def is_heard() -> bool:
        roof.send(aircraft("HERE"))
        return health(node, "roof") == ["receiving"]

    wait_until(is_heard)
    settles(lambda: health(node, "roof"), ["silent"])
    wait_until(lambda: events(node, "sensor-silent") and events(node, "session-ended"))
    assert "roof" in events(node, "sensor-silent")[0]["participant_ids"][0]
    assert events(node, "session-ended")[0]["outcome"] == "silence"
    wait_until(is_heard)


def observers(node: Node) -> list[list[str]]:
    found = documents(node, "observation")
    return sorted(sorted(ref["id"] for ref in o["data"]["observer_refs"]) for o in found)


def test_two_sensors_make_one_observation_and_one_session(node: Node, cleanup: ExitStack) -> None:
    receivers = {name: Receiver(cleanup) for name in ("mast", "roof")}
    node.start(*(receiver.table(name) for name, receiver in receivers.items()))
    wait_until(lambda: all(receiver.accept() for receiver in receivers.values()))
    for receiver in receivers.values():
        receiver.send(aircraft("BOTH"))
    settles(lambda: observers(node), [["mast", "roof"]])
    (seen,) = documents(node, "observation")
    assert sorted(source["sensor"] for source in seen["sources"]) == ["mast", "roof"]

    kill(node)
    assert events(node, "session-ended") == []
    node.start(*node.tables)
    wait_until(lambda: events(node, "session-ended"))
    (session,) = events(node, "session-ended")
    assert session["participant_ids"] == ["icao:40001A"]
    assert (session["outcome"], session["attributes"]["callsign"]) == ("input-ended", "BOTH")


def test_the_feeds_example_runs(node: Node, cleanup: ExitStack, jetstream: Jetstream) -> None:
    text = (Path(__file__).parents[2] / "config/feeds.toml").read_text()
    receivers = {port: Receiver(cleanup) for port in re.findall(r'"127\.0\.0\.1:(\d+)"', text)}
    ports = {old: receiver.port for old, receiver in receivers.items()} | {"6008": jetstream.port}
    text = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[port[0]]), text)
    sources = tomllib.loads(text)["sources"]
    assert all(re.match(r"(ws://)?127\.0\.0\.1:", source["connect"]) for source in sources)
    node.start(*(table("[[sources]]", **source) for source in sources))
    wait_until(lambda: all(receiver.accept() for receiver in receivers.values()))
    jetstream.wait_for_listener()
    for n, receiver in enumerate(receivers.values()):
        receiver.send(aircraft("ALL") + aircraft(f"ONLY{n}", 0x500000 + n))
    jetstream.publish(commit(0, 0, "hello"))
    names = [f"receiver-{n:02}" for n in range(1, 41)]
    settles(lambda: observers(node), sorted([names, *([name] for name in names)]))
    settles(lambda: texts(node), ["hello"])
    assert node.reasons() == ""
    node.stop()
    assert len(events(node, "session-ended")) == len(documents(node, "source")) + 1 == 41


# Bridges

# For each format, the messages that make one document. A frame or a message of AIS may span two.
MESSAGES = {
    "beast": [aircraft("BEAST", 0x400001)],
    "avr": [f"*{identification(0x400002, 'AVR')};\n".encode()],
    "sbs": [b"MSG,1,1,1,400003,1,2026/03/14,09:30:00.000,2026/03/14,09:30:00.000,SBS,,,,,,,,,,,\n"],
    "ais": vessel("AIS"),
    "bluesky": [json.dumps(commit(0, 0, "bluesky")).encode()],
    "mastodon": [json.dumps(status(1, "mastodon")).encode()],
}


def check_all_formats(node: Node) -> None:
    settles(lambda: texts(node), ["bluesky", "mastodon"])
    settles(lambda: values(node, "callsign") | values(node, "name"), {"BEAST", "AVR", "SBS", "AIS"})
    assert observers(node) == [["ais"], ["avr"], ["beast"], ["sbs"]]
    assert node.quarantine() == []


@pytest.mark.parametrize("pattern", ["pull", "router", "xsub"])
def test_formats_come_through_zeromq(node: Node, pattern: str) -> None:
    node.start(*(route(format, pattern, format=format) for format in MESSAGES))
    kind = {"pull": zmq.PUSH, "router": zmq.DEALER, "xsub": zmq.XPUB}[pattern]
    for format, messages in MESSAGES.items():
        peer = node.connect(kind, format)
        topic = [peer.recv()[1:]] if pattern == "xsub" else []
        for message in messages:
            if pattern == "router":
                assert Client(peer).code("ingest", message) == "ok"
            else:
                peer.send_multipart([*topic, message])
    if pattern == "router":
        kill(node)
        assert len(documents(node, "observation")) == 4
    check_all_formats(node)


def test_formats_come_through_a_star_router(node: Node) -> None:
    brokers, tables = {}, []
    for format in MESSAGES:
        brokers[format] = node.socket(zmq.ROUTER), node.socket(zmq.XPUB)
        addresses = {"connect": f"ipc://{format}-in", "publications": f"ipc://{format}-out"}
        for end, address in zip(brokers[format], addresses.values(), strict=True):
            end.bind(address.replace("ipc://", f"ipc://{node.folder}/"))
        tables.append(route(format, "star-router", format=format, **addresses))
    node.start(*tables)
    for format, (commands, publications) in brokers.items():
        commands.send_multipart([commands.recv_multipart()[0], b"1"])
        while publications.recv() != b"\1":
            pass
        for n, message in enumerate(MESSAGES[format]):
            head = [b"feed", b"me-0001", b"m%d" % n, b"%d" % time.time(), b"3"]
            publications.send_multipart([*head, message])
    check_all_formats(node)


def test_formats_come_through_rabbitmq(node: Node, broker: Broker) -> None:
    sources = (table("[[sources]]", name=f, format=f, queue=f"feed.{f}") for f in MESSAGES)
    node.start(broker.table(), *sources)
    wait_until(lambda: all(node.route(format)["ready"] for format in MESSAGES))
    for format, messages in MESSAGES.items():
        broker.send(f"feed.{format}", *messages, exchange="")
    check_all_formats(node)
    node.stop()
    assert [broker.waiting(f"feed.{format}") for format in MESSAGES] == [0] * len(MESSAGES)
    assert [event["outcome"] for event in events(node, "session-ended")] == ["input-ended"] * 4


# Mistakes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"name": "Roof Top"}, "lower-case"),
        ({"name": "own"}, "already"),
        ({"format": "baest"}, "beast"),
        ({"format": "telegram"}, "telegram"),
        ({"conect": "x"}, "conect"),
        ({"connect": None}, "connect"),
        ({"connect": "127.0.0.1"}, "port"),
        ({"connect": "ws://ADDRESS"}, "connect"),
        ({"listen": "127.0.0.1:0", "plaintext": True}, "listen"),
        ({"connect": None, "listen": "127.0.0.1:0"}, "plaintext"),
        ({"connect": None, "queue": "feed"}, "rabbitmq"),
        ({"position": [91, 0]}, "position"),
        ({"interval_ms": 0}, "interval"),
        ({"token": "secret-91b2c3"}, "token"),
        ({"format": "bluesky"}, "wss://"),
        ({"format": "bluesky", "connect": "ws://ADDRESS/subscribe?cursor=today"}, "cursor"),
        ({"format": "bluesky", "connect": "ws://ADDRESS/", "position": [1, 2]}, "position"),
        ({"format": "mastodon", "connect": "ws://ADDRESS"}, "https://"),
        ({"format": "mastodon", "connect": "http://ADDRESS", "stream": "local"}, "public:local"),
        ({"format": "mastodon", "connect": "http://ADDRESS", "token": "${NO_TOKEN}"}, "no_token"),
    ],
    ids=str,
)
def test_a_mistake_is_named(node: Node, cleanup: ExitStack, settings: Json, words: str) -> None:
    away = Receiver(cleanup)
    away.leave()
    settings = {"name": "roof", "format": "beast", "connect": "ADDRESS"} | settings
    text = table("[[sources]]", **{k: v for k, v in settings.items() if v is not None})
    command = node.configure([text.replace("ADDRESS", f"127.0.0.1:{away.port}")])
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=node.folder, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout
        if started := process.stdout.readline():
            process.kill()
        error = process.communicate()[1]
    assert (started, process.returncode) == ("", 2)
    assert words in error.lower()
    assert "91b2c3" not in error
    assert re.search(r"node\.toml:\d+: `sources", error)


def test_a_bad_position_is_blamed_on_its_own_line(node: Node) -> None:
    settings = {"format": "ais", "listen": "127.0.0.1:0", "plaintext": True, "position": [91, 0]}
    assert "`sources.position`" in node.refusal(table("[[sources]]", name="roof", **settings))
