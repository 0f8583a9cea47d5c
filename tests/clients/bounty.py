"""Stand-ins for the bug-bounty tools, a DNS server, and star-bbpd's hashes."""

import hashlib
import ipaddress
import json
import os
import re
import socketserver
import struct
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from support import PATIENCE_S, Json, Node, document, serial, table, wait_until

TOOLS = ["subfinder", "nmap", "httpx", "katana"]
SCOPE = ["*.example.test", "192.0.2.0/28"]
EXCLUDE = ["admin.example.test", "192.0.2.9"]
# `hold` also ends when the folder goes, so that a failed test leaves nothing running.
STAND_IN = """#!/bin/sh
cd {folder}
hold() {{ while [ -d {folder} ] && [ ! -e "$1" ]; do sleep 0.05; done; }}
for last; do :; done
echo "$$" >> pids
printf '%s\\n' "$(printf '%s\\t' {tool} "$@")" >> calls
plan=plan-$(printf %s "${{last#https://}}" | tr -c a-zA-Z0-9 _)
if [ -e "$plan" ]; then . "./$plan"; fi
"""


def sample(name: str) -> Path:
    shared = os.environ.get("STARPLANE_SHARED") or Path(__file__).resolve().parents[3] / "shared"
    path = Path(shared) / "samples" / name
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"there is no {path}: set STARPLANE_SHARED to the folder that holds samples/")
    return path


def fresh_node(cleanup: ExitStack) -> Node:
    return Node(Path(cleanup.enter_context(TemporaryDirectory())), cleanup)


def attempt(node: Node, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs a command that may fail."""
    command = [node.binary, *arguments]
    return subprocess.run(
        command, cwd=node.folder, capture_output=True, text=True, timeout=PATIENCE_S
    )


def rows(node: Node, *arguments: str) -> list[Json]:
    return [json.loads(line) for line in node.command(*arguments, "--json")]


def program(name: str = "demo", **settings: Any) -> str:
    return table(f"[programs.{name}]", **{"scope": SCOPE, "exclude": EXCLUDE} | settings)


def job(actor: str, target: str, id: str = "", **fields: Any) -> bytes:
    data = {"actor": actor, "target": target}
    return document(id or f"t{next(serial)}", "target", data=data, **fields)


def domain(name: str, **fields: Any) -> bytes:
    return document(f"d:{name}", "domain", data={"domain": name}, **fields)


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


class Tools:
    """Programs that record their calls, and then run the shell text planned for their target."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "tools"
        self.folder.mkdir()
        for tool in TOOLS:
            (self.folder / tool).write_text(STAND_IN.format(folder=self.folder, tool=tool))
            (self.folder / tool).chmod(0o755)
        self.touch("calls")
        self.touch("pids")

    def table(self, tool: str, **settings: Any) -> str:
        return table(f"[tools.{tool}]", **{"bin": str(self.folder / tool)} | settings)

    def plan(self, target: str, script: str) -> None:
        (self.folder / f"plan-{re.sub('[^a-zA-Z0-9]', '_', target)}").write_text(script + "\n")

    def prints(self, target: str, *lines: str | bytes) -> None:
        path = self.folder / f"output-{next(serial)}"
        path.write_bytes(b"\n".join(it if isinstance(it, bytes) else it.encode() for it in lines))
        self.plan(target, f"cat {path}")

    def touch(self, name: str) -> None:
        (self.folder / name).touch()

    def calls(self, target: str = "") -> list[list[str]]:
        calls = [it.split("\t")[:-1] for it in (self.folder / "calls").read_text().splitlines()]
        return [call for call in calls if target in call[-1]]

    def wait_for(self, target: str, calls: int = 1) -> None:
        wait_until(lambda: len(self.calls(target)) >= calls)

    def alive(self) -> list[int]:
        return [
            pid for pid in map(int, (self.folder / "pids").read_text().split()) if is_alive(pid)
        ]


class Dns:
    """Answers by a name's first label: `both`, `six`, `silent`, or else no such name."""

    def __init__(self, cleanup: ExitStack) -> None:
        asked: list[str] = []
        records = {"both": ["2001:db8::1", "192.0.2.10", "192.0.2.2"], "six": ["2001:db8::6"]}

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                query, link = self.request
                labels, at = [], 12
                while size := query[at]:
                    labels.append(query[at + 1 : at + 1 + size].decode().lower())
                    at += 1 + size
                asked.append(".".join(labels))
                if labels[0] == "silent":
                    return
                kind = int.from_bytes(query[at + 1 : at + 3])
                known = [ipaddress.ip_address(it).packed for it in records.get(labels[0], [])]
                found = [it for it in known if len(it) == {1: 4, 28: 16}.get(kind)]
                head = struct.pack("!5H", 0x8180 if known else 0x8183, 1, len(found), 0, 0)
                answers = (struct.pack("!3HIH", 0xC00C, kind, 1, 0, len(it)) + it for it in found)
                reply = query[:2] + head + query[12 : at + 5] + b"".join(answers)
                link.sendto(reply, self.client_address)

        server = cleanup.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        cleanup.callback(server.shutdown)
        self.asked, self.nameservers = asked, [f"127.0.0.1:{server.server_address[1]}"]


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def identify(kind: str, **identity: object) -> str:
    return f"{kind}:" + digest({"identity": identity, "namespace": f"starintel:0.9:{kind}"})


def relation_id(*parts: str) -> str:
    text = "|".join(f"{len(part.encode())}:{part}" for part in parts)
    return "relation:" + hashlib.sha256(text.encode()).hexdigest()


def document_hash(whole: Json) -> str:
    copy = json.loads(json.dumps(whole))
    copy.pop("_rev", None)
    copy.get("extensions", {}).get("star_server", {}).pop("output_hash", None)
    return "sha256:" + digest(copy)


def check_provenance(source: Json, output: Json, actor: str, derivation: str) -> None:
    before, input_hash = source.get("extensions", {}).get("star_server", {}), document_hash(source)
    if "trace_id" in before:
        block = before | {"depth": before["depth"] + 1, "hop": before["hop"] + 1}
    else:
        ids = {"root_id": source["_id"], "trace_id": identify("trace", input_hash=input_hash)}
        run = identify("run", actor=actor, **ids)
        block = before | ids | {"run_id": run, "scan_id": run, "depth": 1, "hop": 1}
        block |= {"max_depth": 8, "max_hops": 32}
    assert output["extensions"]["star_server"] == block | {
        "actor_path": [*before.get("actor_path", []), actor],
        "parent_id": source["_id"],
        "actor": actor,
        "derivation": derivation,
        "emitted_at": source["date_updated"],
        "input_hash": input_hash,
        "output_hash": document_hash(output),
    }


def check_output(source: Json, output: Json) -> None:
    """Works out a result's ID, envelope and provenance afresh, and compares them."""
    dtype, data, tool = output["dtype"], output["data"], source["data"]["actor"]
    if dtype == "relation":
        id = relation_id(source["dataset"], data["source"], data["predicate"], data["target"])
        derivation = f"relation:{data['predicate']}"
        assert (data["subject"], data["object"]) == (data["source"], data["target"])
    else:
        derivation, *keys = {
            "domain": ["domain-discovery", "domain", "record_type"],
            "host": ["host-scan", "hostname", "ip", "os", "ports"],
            "url": ["url-discovery", "url", "content"],
        }[dtype]
        id = identify(dtype, dataset=source["dataset"], **{key: data[key] for key in keys})
    check_provenance(source, output, tool, derivation)
    block = {"star_server": output["extensions"]["star_server"]}
    assert output == {k: source[k] for k in ("dataset", "handling") if k in source} | {
        "_id": id,
        "dtype": dtype,
        "schema_version": "0.9.0",
        "version": 1,
        "date_added": source["date_updated"],
        "date_updated": source["date_updated"],
        "sources": [*source["sources"], {"kind": "tool", "name": tool}],
        "evidence": [],
        "data": data,
        "extensions": source.get("extensions", {}) | block,
    }
