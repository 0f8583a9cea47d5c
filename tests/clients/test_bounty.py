"""Scopes, tools, runs and findings, on a node with no broker."""

import http.client
import json
import re
import shutil
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any
from xml.etree import ElementTree

import pytest

import bounty
from bounty import SCOPE, TOOLS, Dns, Tools, attempt, domain, job, program, rows, sample
from support import PATIENCE_S, Json, Node, serial, table, wait_until


class Lab:
    def __init__(self, node: Node) -> None:
        self.node, self.tools = node, Tools(node.folder)

    def refusal(self, body: bytes) -> str:
        id = json.loads(body)["_id"]
        refused = self.node.quarantine()
        return "".join(it["message"] for it in refused if json.loads(it["record"])["_id"] == id)

    def finished(self) -> list[Json]:
        return [run for run in rows(self.node, "runs") if run["state"] == "finished"]

    def send(self, body: bytes) -> str:
        """Waits for a target's end, and returns why it was refused, if it was."""
        before = len(self.finished())
        self.node.ingest(body)
        wait_until(lambda: len(self.finished()) > before or self.refusal(body))
        return self.refusal(body)

    def stored(self, dtype: str) -> list[Json]:
        return [json.loads(it) for it in self.node.command("export", "--dtype", dtype)]

    def scan(self, tool: str, target: str, dtype: str, results: int) -> list[Json]:
        """The `data` of a run's results, of which there must be so many."""
        id = f"t{next(serial)}"
        assert not self.send(job(tool, target, id))

        def found() -> list[Json]:
            stored = self.stored(dtype)
            return [it["data"] for it in stored if it["extensions"]["star_server"]["root_id"] == id]

        wait_until(lambda: len(found()) >= results)
        assert len(found()) == results
        return found()


@pytest.fixture
def lab(node: Node) -> Lab:
    return Lab(node)


@pytest.fixture(scope="module")
def shared() -> Iterator[Lab]:
    with ExitStack() as cleanup:
        lab = Lab(bounty.fresh_node(cleanup))
        scope = [*SCOPE, "https://shop.test/api/", "port.test:8443"]
        exclude = [*bounty.EXCLUDE, "https://a.example.test/private"]
        tools = map(lab.tools.table, TOOLS)
        lab.node.start(program(scope=scope, exclude=exclude), program("other"), *tools)
        yield lab


@pytest.mark.parametrize("form", [[], ["-oX", "-"]], ids=["text", "xml"])
def test_nmap_reports_a_single_host(lab: Lab, cleanup: ExitStack, form: list[str]) -> None:
    assert shutil.which("nmap"), "this test needs nmap"
    port = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    nmap = table("[tools.nmap]", args=["-n", "-Pn", "-sT", "-p", str(port), *form])
    lab.node.start(program(scope=["127.0.0.1"], exclude=[]), nmap)
    (host,) = lab.scan("nmap", "127.0.0.1", "host", 1)
    assert (host["ip"], [it["port"] for it in host["ports"]]) == ("127.0.0.1", [port])


def test_the_resolver_updates_stored_domains(lab: Lab, cleanup: ExitStack) -> None:
    dns = Dns(cleanup)
    resolver = table("[tools.dns-resolver]", nameservers=dns.nameservers, timeout_ms=1000)
    lab.node.start(program(), resolver)
    names = [f"{label}.example.test" for label in ("both", "six", "absent", "silent")]
    lab.node.ingest(domain("both.evil.test"), *map(domain, names))

    def addresses() -> list[object]:
        known = {it["data"]["domain"]: it["data"] for it in lab.stored("domain")}
        return [known[name].get("resolved_addresses") for name in names]

    expected = [["192.0.2.2", "192.0.2.10", "2001:db8::1"], ["2001:db8::6"], [], None]
    wait_until(lambda: lab.refusal(domain(names[3])) and addresses() == expected)
    assert set(dns.asked) == set(names)
    assert (lab.node.route("scans")["counts"]["out_of_scope"], len(lab.node.quarantine())) == (1, 1)


def test_published_output_of_nmap_is_read(shared: Lab) -> None:
    files = sorted(sample("nmap").iterdir())
    assert files
    for number, file in enumerate(files):
        parser: Any = ElementTree.XMLPullParser()
        parser.feed(file.read_bytes())
        expected = {
            host.find("address").get("addr"): {
                int(port.get("portid"))
                for port in host.iter("port")
                if port.find("state").get("state") == "open"
            }
            for _, host in parser.read_events()
            if host.tag == "host" and host.find("status").get("state") == "up"
        }
        shared.tools.prints(f"n{number}.example.test", file.read_bytes())
        hosts = shared.scan("nmap", f"n{number}.example.test", "host", len(expected))
        assert {it["ip"]: {port["port"] for port in it["ports"]} for it in hosts} == expected, file


def test_published_output_of_the_other_tools_is_read(shared: Lab) -> None:
    files = sorted(sample("projectdiscovery").iterdir())
    assert files
    for number, file in enumerate(files):
        tool, target = file.name.partition("-")[0], f"p{number}.example.test"
        records = [json.loads(line) for line in file.read_text().splitlines()]
        if tool == "subfinder":
            dtype, expected = "domain", {target, *(it["host"] for it in records)}
        else:
            urls = (it.get("url") or it.get("request", it)["endpoint"] for it in records)
            whole = (url + "/" * (url.count("/") == 2) for url in urls)
            dtype, expected = "url", {url.replace(":443/", "/") for url in whole}
        shared.tools.prints(target + "/" * (tool == "katana"), file.read_bytes())
        assert {it[dtype] for it in shared.scan(tool, target, dtype, len(expected))} == expected


def test_odd_lines_are_normalised_or_skipped(shared: Lab) -> None:
    names = ["A.Odd.example.test.\r", "a.odd.example.test", "", "a..b", "faß.odd.example.test"]
    shared.tools.prints("odd.example.test", b"\xff\xfe", '{"host": 5}', *names)
    found = shared.scan("subfinder", "odd.example.test", "domain", 3)
    assert {it["domain"].removesuffix("odd.example.test") for it in found} == {"", "a.", "fass."}
    urls = ["[INF] hello", "{", "[]", '{"url": null}', "http://Odd.test:80?", "http://odd.test/"]
    shared.tools.prints("odd.example.test", *urls)
    assert shared.scan("httpx", "odd.example.test", "url", 1)[0]["url"] == "http://odd.test/"
    first = ["Nmap scan report for 192.0.2.1", "80/tcp open http", "53/udp open|filtered domain"]
    second = ["Nmap scan report for b.test (192.0.2.2)", "1/tcp closed x", "22/tcp open ssh A  b"]
    shared.tools.prints("192.0.2.0/30", *first, *second)
    assert {
        it["hostname"]: it["ports"] for it in shared.scan("nmap", "192.0.2.0/30", "host", 2)
    } == {
        "192.0.2.1": [{"port": 80, "name": "http", "version": ""}],
        "b.test": [{"port": 22, "name": "ssh", "version": "A b"}],
    }


def test_tools_that_misbehave_leave_nothing_behind(lab: Lab) -> None:
    loop = f"sh -c 'trap \"\" TERM; while [ -d {lab.tools.folder} ]; do sleep 0.1; done'"
    failing = {
        "hangs": "echo https://kept.test/; hold never",
        "floods-stdout": "exec yes junk",
        "floods-one-line": "exec cat /dev/zero",
        "floods-stderr": "exec yes junk >&2",
        "ignores-sigterm": "trap '' TERM; hold never",
        "closes-stdout": "exec >&- 2>&-; hold never",
        "dies": "kill -9 $$",
    }
    passing = {
        "forks": f"{loop} & echo $! >> pids",
        "escapes": f"setsid {loop} & echo $! >> pids; until [ $(cut -d' ' -f6 /proc/$!/stat) = $! ]"
        "; do sleep 0.02; done",
    }
    tables = lab.tools.table("httpx", timeout_ms=1000, workers=8), lab.tools.table("nmap")
    lab.node.start(program(), *tables)
    for name, script in (failing | passing).items():
        lab.tools.plan(f"{name}.example.test", script)
    for name in passing:
        assert not lab.send(job("nmap", f"{name}.example.test"))
    lab.node.ingest(*(job("httpx", f"{name}.example.test") for name in failing))
    wait_until(lambda: len(lab.node.quarantine()) == len(failing))
    wait_until(lambda: not lab.tools.alive())
    assert {len(lab.tools.calls(f"{name}.")) for name in failing} == {2}
    assert [it["data"]["url"] for it in lab.stored("url")] == ["https://kept.test/"]
    assert lab.node.is_ready()


def test_a_run_ends_at_sigterm_and_starts_again_after_a_crash(lab: Lab) -> None:
    node, tools = lab.node, lab.tools
    node.start(program(), tools.table("httpx"))
    for name in ("term", "kill"):
        tools.plan(f"{name}.example.test", f"hold {name}; echo https://{name}.test/")
    node.ingest(job("httpx", "term.example.test"))
    tools.wait_for("term.")
    node.process.terminate()
    tools.touch("term")
    assert node.process.wait(PATIENCE_S) == 0
    assert len(lab.stored("url")) == 1

    node.start(*node.tables)
    assert not lab.send(job("httpx", "done.example.test"))
    node.ingest(job("httpx", "kill.example.test"))
    tools.wait_for("kill.")
    token = max(run["fencing_token"] for run in rows(node, "runs"))
    node.process.kill()
    node.process.wait()
    wait_until(lambda: not tools.alive())
    tools.touch("kill")
    node.start(*node.tables)
    wait_until(lambda: len(lab.stored("url")) == 2 and len(lab.finished()) == 3)
    assert [len(tools.calls(it)) for it in ("term.", "done.", "kill.")] == [1, 1, 2]
    assert lab.finished()[-1]["fencing_token"] > token


def test_nothing_outside_the_scope_starts_a_tool(shared: Lab) -> None:
    outside = [
        *("example.test.evil.test", "notexample.test", "https://a.example.test:x@evil.test/"),
        *("-iL", "-x.example.test", "a.example.test,evil.test", "a.example.test\nevil.test"),
        *("admin.example.test", "ADMIN.example.test.", "x.admin.example.test"),
        *("192.0.2.1-200", "::ffff:192.0.2.9", "192.0.2.011"),
        *("https://shop.test/api/../x", "https://shop.test/apix", "http://shop.test/api/"),
        *("https://a.example.test/%50rivate", "https://evil.test\\.example.test/", "port.test:1"),
    ]
    bodies = [job(tool, target) for tool in TOOLS for target in outside]
    bodies += [job("nmap", "port.test:8443"), job("httpx", "example.test")]
    calls, before = shared.tools.calls(), len(shared.node.quarantine())
    shared.node.ingest(*bodies)
    total = before + len(bodies)
    wait_until(lambda: len(shared.node.quarantine()) == total or shared.tools.calls() != calls)
    assert shared.tools.calls() == calls
    assert all("star.bbp.out-of-scope" in it["message"] for it in shared.node.quarantine()[before:])


@pytest.mark.parametrize("tool", TOOLS)
def test_a_range_that_is_not_wholly_in_scope_is_refused(shared: Lab, tool: str) -> None:
    for target in ("192.0.2.0/27", "192.0.2.8/30"):
        assert "star.bbp.out-of-scope" in shared.send(job(tool, target))
        assert shared.tools.calls(target) == []


def test_tools_are_given_the_documented_arguments(shared: Lab) -> None:
    for tool, target, arguments in (
        ("subfinder", "Example.TEST", "-silent -d example.test"),
        ("nmap", "192.0.2.4/30", "-sV 192.0.2.4/30"),
        ("nmap", "a.example.test", "-sV --exclude 192.0.2.9 a.example.test"),
        ("httpx", "port.test:8443", "-silent -json -deny 192.0.2.9 -u port.test:8443"),
    ):
        assert not shared.send(job(tool, target))
        assert shared.tools.calls()[-1] == [tool, *arguments.split()]


def crawled(lab: Lab, *urls: str) -> list[str]:
    """Those that Katana's patterns would let it fetch."""
    assert not lab.send(job("katana", "crawl.example.test"))
    call = lab.tools.calls()[-1]
    assert call[-3:] == ["-dr", "-u", "https://crawl.example.test/"]

    def matches(flag: str, url: str) -> bool:
        return any(re.search(call[at + 1], url) for at, it in enumerate(call) if it == flag)

    return [url for url in urls if matches("-cs", url) and not matches("-cos", url)]


def test_katana_is_held_to_the_scope(shared: Lab) -> None:
    inside = [
        *("https://a.example.test", "http://B.c.example.test:81/x", "https://shop.test/api/v1?q"),
        *("https://port.test:8443/", "https://a.example.test/public"),
    ]
    outside = [
        *("https://example.test/", "https://notexample.test/", "https://a.example.test.evil.test/"),
        *("https://a.example.test:x@evil.test/", "https://a.example.test:1@evil.test/"),
        *("https://evil.test/a.example.test", "https://evil.test/?https://a.example.test/"),
        *("https://ADMIN.example.test:8/", "https://x.admin.example.test/", "http://192.0.2.9/"),
        *("https://shop.test/apix", "https://shop.test:1/api/", "https://port.test/"),
        *("http://a.example.test/Private/x", "http://192.0.2.16/"),
    ]
    assert crawled(shared, *inside, *outside) == inside


def test_katana_is_kept_from_an_excluded_path_however_it_is_escaped(shared: Lab) -> None:
    assert crawled(shared, "https://a.example.test/%70rivate") == []


@pytest.mark.parametrize(("tool", "flag"), [("nmap", "-iL"), ("katana", "-ns"), ("httpx", "-fr")])
def test_arguments_that_widen_a_run_are_refused(lab: Lab, tool: str, flag: str) -> None:
    assert flag in lab.node.refusal(program(), lab.tools.table(tool, args=[flag]))


def test_ingest_alone_runs_nothing(lab: Lab) -> None:
    tables = program(), lab.tools.table("httpx")
    lab.node.configure(tables)
    (lab.node.folder / "old.json").write_bytes(job("httpx", "old.example.test"))
    lab.node.command("ingest", "--config", "node.toml", "old.json")
    assert (len(lab.stored("target")), lab.tools.calls()) == (1, [])
    lab.node.start(*tables)
    assert not lab.send(job("httpx", "new.example.test"))
    assert [call[-1] for call in lab.tools.calls()] == ["new.example.test"]


@pytest.mark.parametrize("how", ["reload", "sighup"])
def test_a_narrower_scope_stops_a_run(lab: Lab, how: str) -> None:
    node, tools = lab.node, lab.tools
    node.start(program(), tools.table("httpx"))
    assert not lab.send(job("httpx", "done.example.test"))
    tools.plan("gone.example.test", "hold never")
    tools.plan("stays.example.test", "hold go")
    gone = job("httpx", "gone.example.test")
    node.ingest(gone, job("httpx", "stays.example.test"))
    tools.wait_for("", 3)
    node.configure([program(scope=5), tools.table("httpx")])
    assert (attempt(node, "reload").returncode, len(tools.alive())) == (2, 2)
    node.configure([program(scope=["stays.example.test"]), tools.table("httpx")])
    if how == "reload":
        node.command("reload")
    else:
        node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "star.bbp.out-of-scope" in lab.refusal(gone) and len(tools.alive()) == 1)
    tools.touch("go")
    wait_until(lambda: len(lab.finished()) == 2)
    assert [run["target"] for run in lab.finished()] == ["done.example.test", "stays.example.test"]
    assert len(tools.calls()) == 3


def test_runs_are_limited(lab: Lab) -> None:
    node, tools = lab.node, lab.tools
    programs = program(), program("one", runs_max=1), program("slow", runs_per_minute=1)
    node.start(*programs, tools.table("httpx", workers=8))
    for name, lock in (("a", "program"), ("b", "program"), ("same", "target")):
        tools.plan(f"{name}.example.test", f"mkdir {lock} || touch overlap; hold go; rmdir {lock}")
    node.ingest(
        *(job("httpx", f"{name}.example.test", dataset="one") for name in "ab"),
        *(job("httpx", name) for name in ("same.example.test", "SAME.example.test.")),
        *(job("httpx", f"rate{number}.example.test", dataset="slow") for number in (1, 2)),
        job("httpx", "last.example.test"),
    )
    wait_until(lambda: len(lab.finished()) >= 2 and len(tools.calls()) >= 4)
    tools.touch("go")
    wait_until(lambda: len(lab.finished()) >= 6)
    assert (len(tools.calls("rate")), (tools.folder / "overlap").exists()) == (1, False)


@pytest.mark.parametrize("platform", ["hackerone", "bugcrowd"])
def test_an_export_is_read(node: Node, platform: str) -> None:
    file = sample(f"bounty-scope/{platform}.json")
    listed = {f"p{number}": it for number, it in enumerate(json.loads(file.read_text()))}
    node.configure(
        [
            table(f"[programs.{name}]", export=str(file), handle=it["url"].rpartition("/")[2])
            for name, it in listed.items()
        ]
    )
    assert {it["program"] for it in rows(node, "scope", "--config", "node.toml")} == set(listed)

    def hosts(entries: list[Json], *kinds: str) -> list[str]:
        chosen = [
            it for it in entries if not kinds or it.get("asset_type", it.get("type")) in kinds
        ]
        texts = (it.get("asset_identifier") or it.get("target") or "" for it in chosen)
        form = r"(https?://)?(\*\.)?([a-z0-9-]+\.)+(test|example|invalid)/?"
        return [it.replace("*", "any") for it in texts if re.fullmatch(form, it)]

    for name, it in listed.items():
        outside = [*hosts(it["targets"]["out_of_scope"]), "unlisted.test"]
        inside = hosts(it["targets"]["in_scope"], "URL", "WILDCARD", "website", "api")
        answers = rows(node, "scope", "--config", "node.toml", name, *outside, *inside)
        assert [it["target"] for it in answers[: len(outside)] if it["allowed"]] == []
        refusals = [it["reason"] for it in answers[len(outside) :] if not it["allowed"]]
        assert [reason for reason in refusals if "exclu" not in reason] == []


def ask(node: Node, method: str, path: str, body: object = None, key: str = "") -> tuple[int, Any]:
    key = key or (node.folder / "starplane-data/admin.key").read_text().strip()
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(node.address, timeout=PATIENCE_S)) as connection:
        connection.request(method, f"/api/v1/{path}", json.dumps(body) if body else None, headers)
        reply = connection.getresponse()
        text = reply.read().decode()
        is_json = "json" in reply.getheader("Content-Type", "")
        return reply.status, json.loads(text) if is_json else text


def finding(**fields: Any) -> Json:
    asset = f"https://f{next(serial)}.example.test/"
    return {"title": "A flaw", "asset": asset, "weakness": "xss", "severity": "low"} | fields


def enter(node: Node, **fields: Any) -> Json:
    status, summary = ask(node, "POST", "programs/demo/findings", finding(**fields))
    assert status in (200, 201), summary
    return dict(summary)


def test_findings_have_normal_forms_and_duplicates(shared: Lab) -> None:
    node, place = shared.node, "a.example.test/users"
    first = enter(node, asset=f"https://{place}/1?q=1", parameter="q", severity="P2")
    assert (first["weakness"], first["severity"], first["state"]) == ("CWE-79", "high", "draft")
    assert enter(node, asset=f"https://{place}/1?q=1", parameter="q", severity="P2") == first
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    for fields, original in (
        ({"asset": f"http://{place}/22", "weakness": "79"}, first["id"]),
        ({"asset": f"https://A.example.test:443/users/{uuid}", "weakness": "cwe-79"}, first["id"]),
        ({"asset": f"https://{place}/1", "weakness": "sqli"}, None),
        ({"asset": f"https://{place}/1", "parameter": "r"}, None),
        ({"asset": f"https://{place}/me"}, None),
    ):
        assert enter(node, **{"parameter": "q"} | fields)["duplicate_of"] == original
    assert ask(node, "GET", "programs/demo/findings") == (
        200,
        rows(node, "finding", "list", "demo"),
    )
    assert rows(node, "finding", "list", "other") == []
    mistakes: list[Json] = [{"severity": "P6"}, {"title": " "}, {"documents": ["absent"]}]
    for wrong in mistakes:
        assert ask(node, "POST", "programs/demo/findings", finding(**wrong))[0] in (400, 404, 422)
    assert ask(node, "POST", "programs/nobody/findings", finding())[0] == 404


def test_a_finding_moves_by_the_table(shared: Lab) -> None:
    node = shared.node
    id = enter(node)["id"]
    moves = ["withdrawn", "draft", "submitted", "needs-info", "triaged", "resolved", "submitted"]
    banned = ["submitted", "triaged", "draft", "resolved", "withdrawn", "triaged", "draft"]
    for state, wrong in zip(moves, banned, strict=True):
        status, summary = ask(node, "POST", f"findings/{id}/state", {"state": state})
        assert (status, summary["state"]) == (200, state)
        assert ask(node, "POST", f"findings/{id}/state", {"state": wrong})[0] == 409
    assert attempt(node, "finding", "move", id, "draft").returncode != 0
    node.command("finding", "move", id, "duplicate", "--note", "Report 7")
    history = json.loads(node.command("get", id)[0])["data"]["status_history"]
    assert [it["status"] for it in history] == ["draft", *moves, "duplicate"]
    assert "Report 7" in history[-1].values()


def test_a_report_reads_nothing_as_markup(node: Node) -> None:
    node.configure([program()])
    markup = "<img src=x> [link](x) **bold**"
    evidence = f"```\n{markup}\n````\n"
    (node.folder / "request.txt").write_text(evidence)
    fields = [f"--{it}={markup}" for it in ("title", "asset", "weakness", "parameter")]
    fields += [f"--{it}=a\n\n# heading\n{markup}" for it in ("description", "impact", "step")]
    options = ["--severity=P5", "--evidence=request.txt", "--config=node.toml"]
    id = rows(node, "finding", "add", "demo", *fields, *options)[0]["id"]
    report = attempt(node, "finding", "report", id, "--config=node.toml").stdout
    assert evidence in report
    prose = re.sub(r"(?ms)^(`{3,})[a-z]*\n.*?^\1`*$", "", report)
    prose = re.sub(r"\\.|(`+).+?\1", "_", prose)
    assert "bold" in prose
    assert not re.search(r"(?m)<img|\[link\]\(|\*\*bold|^\s*# heading", prose), report
    node.start(program())
    assert ask(node, "GET", f"findings/{id}/report") == (200, report)


def test_findings_need_their_scopes(shared: Lab) -> None:
    node = shared.node
    id = enter(node)["id"]
    for scopes, dataset, expected in (
        ("read write", "demo", [False] * 4),
        ("read restricted write", "other", [False] * 4),
        ("restricted write", "demo", [False] * 4),
        ("read restricted", "demo", [True, True, False, False]),
        ("read restricted write", "demo", [True] * 4),
    ):
        grants = [f"--scope=documents:{it}" for it in scopes.split()]
        key = node.command("key", "create", f"k{next(serial)}", *grants, "--dataset", dataset)[0]
        statuses = [
            ask(node, method, path, body, key.decode())[0]
            for method, path, body in (
                ("GET", "programs/demo/findings", None),
                ("GET", f"findings/{id}/report", None),
                ("POST", "programs/demo/findings", finding()),
                ("POST", f"findings/{id}/state", {"state": "submitted"}),
            )
        ]
        assert [status < 300 for status in statuses] == expected, (scopes, statuses)
        assert set(statuses) <= {200, 201, 403, 404}
