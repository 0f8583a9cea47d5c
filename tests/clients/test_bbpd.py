"""`starplane bbpd`, with pika as the rest of the stack."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import pytest

import bounty
from bounty import SCOPE, TOOLS, Dns, Tools, attempt, check_output, domain, job, program
from servers import PASSWORD, USER, Rabbit
from stack import Broker
from support import PATIENCE_S, Json, Node, document, serial, table, wait_until

ACTORS = [*TOOLS, "dns-resolver"]


def provenance(**changes: Any) -> Json:
    block = {"trace_id": "trace:1", "root_id": "root", "run_id": "run:1", "scan_id": "run:1"}
    limits = {"depth": 1, "hop": 2, "max_depth": 8, "max_hops": 32}
    return {"star_server": block | limits | {"actor": "seed", "actor_path": ["seed"]} | changes}


def usual_tables(port: int, vhost: str = "/", **service: Any) -> list[str]:
    login = {"username": USER, "password": PASSWORD, "vhost": vhost}
    return [
        table("[service]", publisher_retry_delays_sec=[0], log_level="INFO", **service),
        table("[documents]", host="127.0.0.1", port=port, exchange="documents", **login),
        table("[events]", exchange="events"),
        table(
            "[routing]",
            target_key="actors.{actor}.new.target",
            target_dispatch_key="documents.target.dispatch.{actor}",
            document_ingest_key="documents.ingest.{dtype}",
            document_update_key="documents.updated.{dtype}",
            document_new_key="documents.new.{dtype}",
            event_key="event.{eventType}",
        ),
    ]


@dataclass
class Outcome:
    is_acked: bool
    events: list[Json]
    results: list[Json]

    @property
    def kinds(self) -> list[str]:
        return [it["eventType"] for it in self.events if it["eventType"] != "publish-error"]

    def details(self, kind: str) -> list[str]:
        return [it["details"] for it in self.events if it["eventType"] == kind]


class Service:
    """Every actor, on queues whose dead letters show what was finally refused."""

    def __init__(self, broker: Broker, cleanup: ExitStack) -> None:
        self.broker, self.node = broker, bounty.fresh_node(cleanup)
        self.tools, self.dns = Tools(self.node.folder), Dns(cleanup)
        self.events = broker.messages(broker.observe("event.#", "events"))
        self.dead = broker.messages(broker.observe("#", "dead"))
        self.manifests = broker.observe("documents.ingest.actor-manifest")
        self.results = broker.observe("documents.ingest.relation")
        for dtype in ("domain", "host", "url"):
            broker.channel.queue_bind(self.results, "documents", f"documents.ingest.{dtype}")
        for queue in [*(f"bbp.{it}.targets" for it in TOOLS), "bbp.dns-resolver.domains"]:
            arguments: Json = {"x-dead-letter-exchange": "dead"}
            broker.channel.queue_declare(queue, durable=True, arguments=arguments)
        self.configure()

    def configure(self, *more_scope: str, **service: Any) -> None:
        resolver = {"prefetch": 1, "timeout_sec": 1, "nameservers": self.dns.nameservers}
        tables = [
            *usual_tables(self.broker.server.port, self.broker.host, **service),
            *(table(f"[actors.{tool}]", enabled=True) for tool in TOOLS),
            *(self.tools.table(tool) for tool in TOOLS),
            table("[dns_resolver]", enabled=True, **resolver),
            program(scope=[*SCOPE, "*.example.com", *more_scope]),
            program("other", datasets=["démo"]),
        ]
        (self.node.folder / "config.toml").write_text("\n".join(tables))

    def start(self, *options: str) -> list[Json]:
        """Returns the events up to `service-ready`."""
        node = self.node
        command = [node.binary, "bbpd", "config.toml", *options]
        node.process = node.cleanup.enter_context(subprocess.Popen(command, cwd=node.folder))
        node.cleanup.callback(node.process.kill)
        return self.events_until("service-ready")

    def events_until(self, kind: str) -> list[Json]:
        events: list[Json] = []
        while not events or events[-1]["eventType"] != kind:
            events.append(next(self.events).body)
        return events

    def deliver(self, actor: str, body: bytes, key: str = "") -> Outcome:
        """Sends a body, and then a mark that is refused. The prefetch of 1 keeps them in order."""
        spent = provenance(depth=8)
        if actor == "dns-resolver":
            key, mark = "documents.new.domain", domain(f"m{next(serial)}.example.test")
        else:
            key, mark = key or f"actors.{actor}.new.target", job(actor, "mark.example.test")
        marked = json.loads(mark) | {"extensions": spent}
        self.broker.send(key, body, json.dumps(marked).encode())
        dead = list(takewhile(lambda it: it.body != marked, self.dead))
        events = list(takewhile(lambda it: it.body["sourceId"] != marked["_id"], self.events))
        assert all(it.key == f"event.{it.body['eventType']}" for it in events)
        return Outcome(not dead, [it.body for it in events], self.broker.drain(self.results))

    def scan(self, body: bytes, key: str = "") -> Outcome:
        source = json.loads(body)
        outcome = self.deliver(source["data"]["actor"], body, key)
        for result in outcome.results:
            check_output(source, result)
        return outcome

    def refusals(self, body: bytes) -> list[Json]:
        return [it for it in self.node.quarantine() if it.get("record") == body.decode()]


@pytest.fixture(scope="module")
def service(rabbit: Rabbit) -> Iterator[Service]:
    if not rabbit.process:
        rabbit.start()
    with ExitStack() as cleanup:
        service = Service(Broker(rabbit, cleanup), cleanup)
        service.start()
        yield service


def test_the_published_vectors_hold(service: Service) -> None:
    date, tools = "2026-01-01T00:00:00Z", service.tools
    data = {"actor": "subfinder", "target": "example.com", "delay": 1}
    data |= {"recurring": False, "options": []}
    tools.prints("example.com", "api.example.com")
    found = service.scan(document("t1", "target", data=data, date_added=date, date_updated=date))
    id = "domain:ce319d02c96ad4dd89c6ec42668d61c698a96b4b414585a92979f54163fc07ae"
    block = next(it for it in found.results if it["_id"] == id)["extensions"]["star_server"]
    assert [block[key] for key in ("input_hash", "trace_id", "run_id", "output_hash")] == [
        "sha256:53bbb2220e53f388de832903e3a82068e7c844459973d5e5460b12a06c64f079",
        "trace:7a588fe2034b44b2832657a4604acca295728a9c84a5ce071799b9033a71bd12",
        "run:b999d0160435f1780c82cbe806015491a8ef12f298ab85fcb2858a6928ac0503",
        "sha256:c65eb20daa36605f1880358b31e3bb27884125a0286cf6acb2410e9165a2feb7",
    ]
    report = "Nmap scan report for api.example.com (192.0.2.10)"
    tools.prints("api.example.com", report, "443/tcp open  https   nginx  1.25")
    host = service.scan(job("nmap", "api.example.com")).results[0]
    assert host["_id"] == "host:8222a19f7e2f83e539b71b705a7ca180c1b54daed9b0d1d9cd718074b3ae3d2c"
    tools.prints("www.example.com", '{"url": "HTTPS://Example.COM:443/a/../%7eb?q=%41%2f"}')
    url = service.scan(job("httpx", "www.example.com")).results[0]
    assert url["_id"] == "url:31574b32c9eedf42fb0fb97659f98499b203b3069d5ee06350b4c63ea7848ad3"
    relation = "relation:6c89ad745d182ba7ddeb0599ff41f211a560226fc94b39861a3b293661b4575a"
    assert bounty.relation_id("démo", "a", "related-to", "b") == relation


@pytest.mark.parametrize("key", ["actors.katana.new.target", "documents.target.dispatch.katana"])
def test_a_scan_is_acknowledged_and_told_of(service: Service, key: str) -> None:
    service.tools.prints("ok.example.test/", "https://ok.example.test/a")
    odd = {"é\u2028\x7f": [1.0, 1e-05, 1e16, 10**18, '\x01\n"\\/'], "\U0001f600": 1, "\uffff": 2}
    fields: Json = {"dataset": "démo", "_rev": "1-a", "handling": {"sensitive": False}}
    body = job("katana", "ok.example.test", extensions=odd | {"star_server": {"x": 1}}, **fields)
    outcome = service.scan(body, key)
    assert (outcome.is_acked, outcome.kinds) == (True, ["scan-start", "scan-finished"])
    url, relation = outcome.results
    assert [relation["data"][it] for it in ("source", "predicate", "target", "note")] == [
        json.loads(body)["_id"],
        "links-to",
        url["_id"],
        "crawl",
    ]
    last = outcome.events[-1]
    assert (last["dtype"], last["generation"]) == ("actorevent", 0)
    assert (last["sourceId"], type(last["timestamp"])) == (json.loads(body)["_id"], int)
    assert last["actorName"] in ("katana-0", "katana-1")
    assert last["_id"] != outcome.events[0]["_id"]
    assert "documents=1; relations=1" in last["details"]
    assert f"run_id={url['extensions']['star_server']['run_id']}" in last["details"]


@pytest.mark.parametrize(
    "body",
    [
        b'{"oops',
        job("httpx", "a.example.test", "undeclared", nope=1),
        domain("a.example.test"),
        job("nmap", "a.example.test", "other-actor"),
        job("HTTPX", "a.example.test", "upper-case"),
        job("httpx", "", "empty"),
    ],
    ids=["json", "schema", "dtype", "actor", "case", "empty"],
)
def test_poison_is_acknowledged_and_quarantined(service: Service, body: bytes) -> None:
    calls = service.tools.calls()
    outcome = service.deliver("httpx", body)
    assert (outcome.is_acked, outcome.kinds) == (True, ["parse-error"])
    assert outcome.events[0]["actorName"] == "httpx"
    assert "category=" in outcome.events[0]["details"]
    assert (len(service.refusals(body)), service.tools.calls()) == (1, calls)


@pytest.mark.parametrize(
    ("category", "target", "fields"),
    [
        ("star.bbp.out-of-scope", "evil.test", {}),
        ("star.bbp.domain-error", "", {"dataset": "nobody"}),
        ("depth_budget_exceeded", "", {"extensions": provenance(depth=8, hop=32)}),
        ("hop_budget_exceeded", "", {"extensions": provenance(hop=32, actor_path=["httpx"])}),
        ("actor_cycle", "", {"extensions": provenance(actor_path=["httpx", "seed"])}),
        ("malformed_provenance", "", {"extensions": {"star_server": {"depth": 1}}}),
        ("malformed_provenance", "", {"extensions": provenance(scan_id="run:2")}),
    ],
)
def test_a_refusal_is_final(service: Service, category: str, target: str, fields: Json) -> None:
    body, calls = job("httpx", target or "a.example.test", **fields), service.tools.calls()
    outcome = service.scan(body)
    assert (outcome.is_acked, outcome.kinds) == (False, ["scan-rejected"])
    assert f"category={category}" in outcome.events[0]["details"]
    (refusal,) = service.refusals(body)
    assert (refusal["file"], service.tools.calls()) == ("scans:httpx", calls)
    assert category in refusal["message"]


def test_a_failure_is_requeued_once(service: Service) -> None:
    service.tools.plan("once.example.test", "[ -e failed ] || { touch failed; exit 1; }")
    body = job("httpx", "once.example.test")
    outcome = service.scan(body)
    assert outcome.kinds == ["scan-start", "scan-error", "scan-start", "scan-finished"]
    assert (outcome.is_acked, service.refusals(body)) == (True, [])

    service.tools.plan("always.example.test", "exit 3")
    body = job("httpx", "always.example.test")
    outcome = service.scan(body)
    first, second = outcome.details("scan-error")
    assert "decision=transient-first-attempt" in first
    assert "decision=transient-retry-exhausted" in second
    assert "kind=transient" in first
    assert (outcome.is_acked, len(service.refusals(body))) == (False, 1)
    assert len(service.tools.calls("always.")) == 2


def test_a_missing_tool_is_a_failure_that_may_pass(service: Service, cleanup: ExitStack) -> None:
    tool = service.tools.folder / "nmap"
    cleanup.callback(tool.rename(tool.with_name("away")).rename, tool)
    outcome = service.scan(job("nmap", "a.example.test"))
    assert ["kind=transient" in it for it in outcome.details("scan-error")] == [True, True]
    assert not outcome.is_acked


def test_an_unroutable_result_is_final(service: Service, cleanup: ExitStack) -> None:
    binding = service.results, "documents", "documents.ingest.url"
    service.broker.channel.queue_unbind(*binding)
    cleanup.callback(service.broker.channel.queue_bind, *binding)
    service.tools.prints("lost.example.test", "https://lost.example.test/")
    body = job("httpx", "lost.example.test")
    outcome = service.scan(body)
    (error,) = outcome.details("scan-error")
    assert "kind=permanent" in error
    assert "decision=permanent-failure" in error
    assert (outcome.is_acked, len(service.refusals(body))) == (False, 1)


def test_a_full_queue_is_a_failure_that_may_pass(service: Service) -> None:
    channel = service.broker.channel
    service.tools.prints("full.example.test", "https://full.example.test/")
    body = job("httpx", "full.example.test")
    channel.queue_declare(
        "full", durable=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"}
    )
    channel.queue_bind("full", "documents", "documents.ingest.url")
    try:
        outcome = service.scan(body)
    finally:
        channel.queue_delete("full")
    assert ["kind=transient" in it for it in outcome.details("scan-error")] == [True, True]
    assert (outcome.is_acked, len(service.refusals(body))) == (False, 1)
    assert outcome.details("publish-error")
    assert len(service.tools.calls("full.")) == 1


def test_a_run_is_known_by_its_id(service: Service) -> None:
    tools, name = service.tools, "same.example.test"
    tools.prints(name, f"https://{name}/first")
    first = service.scan(job("httpx", name, "same"))
    tools.prints(name, f"https://{name}/second")
    again = service.scan(job("httpx", name, "same"))
    assert (again.is_acked, again.results, len(tools.calls(name))) == (True, first.results, 1)
    for changed in (job("httpx", "b.example.test", "same"), job("nmap", name, "same")):
        (refusal,) = service.scan(changed).details("scan-rejected")
        assert "category=star.bbp.run-id-conflict" in refusal
    assert (
        service.scan(job("httpx", name, "same", version=2)).results[0]["data"]["path"] == "/second"
    )
    assert service.scan(job("httpx", name, "same", dataset="démo")).is_acked
    assert len(tools.calls(name)) == 3
    for execution, calls in (("e1", 4), ("e1", 4), ("e2", 5)):
        body = job("httpx", name, "same", extensions={"target_execution_id": execution})
        assert (len(service.scan(body).results), len(tools.calls(name))) == (2, calls)


def test_an_inherited_run_id_names_no_run(service: Service) -> None:
    for name in ("x.example.test", "y.example.test"):
        service.tools.prints(name, f"https://{name}/")
        outcome = service.scan(job("httpx", name, extensions=provenance()))
        assert (outcome.is_acked, outcome.results[0]["data"]["url"]) == (True, f"https://{name}/")


def test_names_are_resolved(service: Service) -> None:
    broker = service.broker
    fallback = broker.observe("documents.updated.domain")
    for label, event, addresses in (
        ("both", "dns-resolved", ["192.0.2.2", "192.0.2.10", "2001:db8::1"]),
        ("six", "dns-resolved", ["2001:db8::6"]),
        ("absent", "dns-no-records", []),
    ):
        body = domain(f"{label}.example.test", extensions=provenance())
        outcome = service.deliver("dns-resolver", body)
        assert (outcome.is_acked, outcome.kinds) == (True, [event])
        (update,) = broker.drain(fallback)
        assert update["data"]["resolved_addresses"] == addresses
        source = json.loads(body)
        bounty.check_provenance(source, update, "dns-resolver", "dns-resolution")
        assert update | {key: source[key] for key in ("data", "extensions")} == source
    strict = broker.observe("documents.update.domain")
    assert service.deliver("dns-resolver", domain("both.b.example.test")).is_acked
    assert (broker.waiting(strict), broker.waiting(fallback)) == (1, 0)
    broker.channel.queue_delete(strict)
    broker.channel.queue_delete(fallback)
    outcome = service.deliver("dns-resolver", domain("both.c.example.test"))
    assert ["kind=permanent" in it for it in outcome.details("dns-error")] == [True]


def test_the_resolver_settles_what_it_cannot_resolve(service: Service) -> None:
    silent = domain("silent.example.test")
    outcome = service.deliver("dns-resolver", silent)
    assert (outcome.is_acked, outcome.kinds) == (False, ["dns-error"] * 2)
    assert len(service.refusals(silent)) == 1
    cycle = domain("both.d.example.test", extensions=provenance(actor_path=["dns-resolver"]))
    outcome = service.deliver("dns-resolver", cycle)
    assert (outcome.is_acked, outcome.kinds) == (False, ["dns-rejected"])

    def passed_over() -> int:
        transports = service.node.status()["transports"]
        return sum(it.get("counts", {}).get("out_of_scope", 0) for it in transports)

    before = passed_over()
    for name in ("both.evil.test", "admin.example.test"):
        assert service.deliver("dns-resolver", domain(name)) == Outcome(True, [], [])
        assert (name in service.dns.asked, service.refusals(domain(name))) == (False, [])
    assert passed_over() == before + 2


def test_a_refused_target_is_replayed_once_it_is_in_scope(service: Service) -> None:
    service.tools.prints("later.test", "https://later.test/")
    body = job("httpx", "later.test")
    assert not service.scan(body).is_acked
    service.configure("later.test")
    service.node.command("reload")
    service.node.command("quarantine", "replay")
    assert (service.refusals(body), len(service.tools.calls("later.test"))) == ([], 1)
    urls = [it["data"].get("url") for it in service.broker.drain(service.results)]
    assert "https://later.test/" in urls
    service.scan(job("httpx", "a.example.test"))


def listeners(pid: int) -> list[str]:
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    lines = [line.split() for it in tables for line in it.read_text().splitlines()]
    return [it[1] for it in lines if it[3] == "0A" and f"socket:[{it[9]}]" in held]


def test_starts_and_stops(service: Service, cleanup: ExitStack) -> None:
    broker, node, tools = service.broker, service.node, service.tools
    node.stop()
    service.events_until("service-shutdown")
    broker.drain(service.manifests)
    cleanup.callback(service.start)
    cleanup.callback(service.configure)
    cleanup.callback(broker.drain, "bbp.httpx.targets")

    def manifests() -> list[bytes]:
        deliveries = broker.channel.consume(
            service.manifests, auto_ack=True, inactivity_timeout=PATIENCE_S
        )
        bodies = sorted(body or b"" for _, _, body in islice(deliveries, len(ACTORS)))
        broker.channel.cancel()
        return bodies

    start, *_, ready = service.start()
    assert (start["eventType"], start["actorName"]) == ("service-start", "bbp-service")
    assert "nmap@star://bbpd.starintel.actor/actor/nmap" in ready["details"]
    assert listeners(node.process.pid) == []
    first = manifests()
    ids = {json.loads(it)["_id"] for it in first}
    assert ids == {f"starintel:actor-manifest:bbp:{actor}" for actor in ACTORS}
    for text in first:
        semantic = json.loads(text)["extensions"]["starintel.actor_manifest.v1"]["semantic"]
        assert semantic.pop("digest") == "sha256:" + bounty.digest(semantic)

    tools.plan("slow.example.test", "hold go; echo https://slow.example.test/")
    slow = job("httpx", "slow.example.test")
    broker.send("actors.httpx.new.target", slow)
    tools.wait_for("slow.")
    node.process.terminate()
    service.events_until("service-shutdown")
    tools.touch("go")
    assert node.process.wait(PATIENCE_S) == 0
    assert (broker.waiting(service.results), broker.waiting("bbp.httpx.targets")) == (2, 0)

    service.configure(shutdown_timeout_sec=1)
    service.start("--listen", "127.0.0.1:0")
    assert (manifests(), len(listeners(node.process.pid))) == (first, 1)
    assert (len(service.scan(slow).results), len(tools.calls("slow."))) == (4, 1)
    tools.plan("stuck.example.test", "hold never")
    broker.send("actors.httpx.new.target", job("httpx", "stuck.example.test"))
    tools.wait_for("stuck.")
    node.stop()
    wait_until(lambda: broker.waiting("bbp.httpx.targets") == 1 and not tools.alive())


def test_an_authority_stores_what_is_found(node: Node, broker: Broker, cleanup: ExitStack) -> None:
    service = Service(broker, cleanup)
    service.tools.prints("example.test", "both.example.test")
    node.start(broker.table())
    service.start()
    data = {"actor": "subfinder", "target": "example.test", "delay": 1}
    node.ingest(document("t", "target", data=data))
    wait_until(lambda: any(b'"192.0.2.10"' in it for it in node.stored()))
    (found,) = (json.loads(it) for it in node.stored() if b'"192.0.2.10"' in it)
    assert found["extensions"]["star_server"]["actor_path"] == ["subfinder", "dns-resolver"]
    assert len(node.command("export", "--dtype", "actor-manifest")) == len(ACTORS)
    assert (node.quarantine(), service.node.quarantine()) == ([], [])


def test_the_file_is_checked(node: Node) -> None:
    tools, file = Tools(node.folder), node.folder / "config.toml"
    actors = [table(f"[actors.{it}]", enabled=True) for it in ("nmap", "nuclei")]
    tables = [*usual_tables(1), *actors, tools.table("nmap"), table("[tools.nuclei]")]
    file.write_text("\n".join([*tables, program()]))
    done = attempt(node, "check", "--config", "config.toml")
    assert done.returncode == 0
    assert all(word in done.stdout + done.stderr for word in ("log_level", "nuclei"))
    file.write_text("\n".join(tables))
    done = attempt(node, "bbpd", "config.toml")
    assert done.returncode == 2
    assert all(line in done.stderr for line in ("[programs.", "scope = ["))
