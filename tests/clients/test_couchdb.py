"""The mirror, and `import`."""

import json

from stack import Broker, Database, numbered
from support import Node, document, post, wait_until


def settle(node: Node) -> None:
    wait_until(lambda: node.route("couchdb")["behind_bytes"] == 0)


def test_the_database_follows_the_log_from_its_start(node: Node, database: Database) -> None:
    node.start()
    node.ingest(
        post("old", _rev="9-x"), document("exact", extensions={"n": 0.12345678901234567890123})
    )
    node.stop()
    node.start(database.table())
    node.ingest(post("p", "http://a.test/"), post("gone"))
    database.wait_for(6)
    node.ingest(post("p", "no link", version=2), post("p", "none", version=3))
    assert node.http("DELETE", "/api/v1/documents/gone") == 200
    assert node.http("PUT", "/api/v1/documents/old", b'{"title": "changed"}') == 200
    wait_until(lambda: len(database.revisions()) == 4 and "title" in database.get("old"))
    settle(node)
    for stored in map(json.loads, node.stored()):
        assert database.get(stored["_id"]) | {"_rev": 0} == stored | {"_rev": 0}
    assert node.quarantine() == []


def test_another_writers_revision_is_replaced_only_by_a_higher_version(
    node: Node, database: Database
) -> None:
    ledger = {"_server_mutations": {"m": "h"}}
    database.put(
        post("same", extensions=ledger),
        post("other", "theirs"),
        post("newer", "theirs", version=3),
        post("older", "theirs", extensions=ledger),
    )
    node.start(database.table())
    node.ingest(
        post("same"),
        post("other"),
        post("newer"),
        post("older", version=2),
        post("edited"),
        post("kept"),
    )
    settle(node)
    database.put(post("edited", "theirs"), post("kept", "theirs", version=2))
    assert node.http("PUT", "/api/v1/documents/edited", b'{"title": "ours"}') == 200
    assert node.http("DELETE", "/api/v1/documents/kept") == 200
    settle(node)
    assert database.revisions() == {
        "same": 1,
        "other": 1,
        "newer": 1,
        "older": 2,
        "edited": 2,
        "kept": 2,
    }
    assert database.get("older")["extensions"] == ledger
    assert [json.loads(it["record"])["_id"] for it in node.quarantine()] == ["other", "edited"]
    assert "another writer" in node.quarantine()[0]["message"]


def test_what_couchdb_cannot_hold_is_reported_and_costs_no_neighbour(
    node: Node, database: Database
) -> None:
    rule = "function (doc) { if (doc.title) throw({forbidden: 'no titles'}); }"
    database.put({"_id": "_design/rule", "validate_doc_update": rule})
    node.start(database.table())
    node.ingest(
        post("a"),
        post("_b"),
        post("c"),
        post("huge", "x" * 9_000_000),
        post("d", title="t"),
        post("é ?#%"),
    )
    wait_until(lambda: len(node.quarantine()) == 3)
    settle(node)
    assert set(database.revisions()) == {"_design/rule", "a", "c", "é ?#%"}
    reasons = {json.loads(it["record"])["_id"]: it["message"] for it in node.quarantine()}
    assert "cannot start with `_`" in reasons["_b"]
    assert "too_large" in reasons["huge"]
    assert "no titles" in reasons["d"]
    assert node.is_ready()


def test_a_database_that_has_gone_is_not_quietly_made_again(node: Node, database: Database) -> None:
    node.start(database.table())
    node.ingest(post("p"))
    settle(node)
    database.ask("DELETE")
    wait_until(lambda: "there is no database at" in node.reasons())
    node.stop()
    node.start(database.table(database=f"{database.name}-new", url=database.server.url()))
    wait_until(lambda: "_rev" in database.ask("GET", "-new/p"))


def test_https_needs_a_server_that_is_trusted(node: Node, database: Database) -> None:
    server = database.server
    url = database.url.replace("http:", "https:").replace(
        f"127.0.0.1:{server.port}", f"localhost:{server.tls_port}"
    )
    node.start(database.table(url=url))
    assert "certificate" in node.reasons()
    node.ingest(post("p"))
    node.stop()
    node.start(database.table(url=url, ca_file=str(server.folder / "ca.pem")))
    database.wait_for(1)


def test_an_import_takes_documents_alone_and_goes_on_where_it_ended(
    node: Node, database: Database
) -> None:
    database.put(
        post("p", extensions={"_server_outbox": [], "_server_mutations": {}}),
        post("gone"),
        {"_id": "_design/views"},
        {"_id": "quarantine:1", "type": "_server_quarantine"},
        {"_id": "flat", "dtype": "person", "fname": "old"},
    )
    database.ask("POST", "/_bulk_docs", {"docs": [json.loads(numbered(it)) for it in range(2500)]})

    def run() -> tuple[list[str], dict[str, int]]:
        *refused, counts = map(json.loads, node.command("import", "--json", database.url))
        return [it["file"] for it in refused], {k: v for k, v in counts.items() if v}

    assert run() == (
        ["couchdb:flat"],
        {"read": 2503, "accepted": 2502, "rejected": 1, "derived": 500},
    )
    assert json.loads(node.command("get", "p")[0]) == json.loads(post("p"))
    assert run() == ([], {})

    node.start()
    node.ingest(post("own"))
    database.put(
        post("p", "changed there"),
        post("own"),
        {"_id": "own", "_deleted": True},
        {"_id": "gone", "_deleted": True},
    )
    assert run() == ([], {"read": 1, "updated": 1})
    assert (node.command("get", "gone"), node.command("get", "own")) == ([], [post("own")])
    database.put(post("gone"))
    assert run() == ([], {"read": 1, "accepted": 1})


def test_what_is_imported_is_not_announced_run_or_written_again(
    node: Node, broker: Broker, database: Database
) -> None:
    heard = broker.observe("documents.#")
    aim = {"actor": "nmap", "target": "a.example", "delay": 1}
    database.put(post("p"), document("old", "target", data=aim))
    node.start(broker.table(), database.table())
    assert json.loads(node.command("import", "--json")[0])["accepted"] == 2
    node.ingest(document("new", "target", data=aim | {"delay": 2}))
    assert [broker.take(heard).body["_id"] for _ in range(2)] == ["new", "new"]
    assert node.http("PUT", "/api/v1/documents/p", b'{"title": "ours"}') == 200
    settle(node)
    assert (database.revisions(), node.quarantine()) == ({"p": 2, "old": 1, "new": 1}, [])
