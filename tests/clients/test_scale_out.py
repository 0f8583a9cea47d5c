"""Several nodes on one broker, with CouchDB as their record."""

import json
from collections.abc import Callable

from stack import POSTS, Broker, Database, loaded
from support import Node, document, post, wait_until

UPDATES = "documents.update.social-media-post"
NewNode = Callable[[], Node]


def cluster(new_node: NewNode, count: int, *tables: str) -> list[Node]:
    nodes = [new_node() for _ in range(count)]
    for node in nodes:
        node.start(*tables)
    return nodes


def test_three_nodes_with_one_killed_leave_every_document_once(
    new_node: NewNode, broker: Broker, database: Database
) -> None:
    facts = broker.observe("documents.new.*")
    # The first holds the inlets.
    first, *others = cluster(new_node, 3, broker.table(partitions=48), database.table())
    with loaded(broker) as load:
        wait_until(lambda: all(node.stored() for node in [first, *others]))
        load.advance(2000)
        first.process.kill()
        load.advance(3000)
        first.restart()
        load.advance(2000)
    wait_until(broker.is_settled)
    database.wait_for(load.documents)
    load.check(id for id, writes in database.revisions().items() if writes == 1)
    load.check(
        id for id, _ in {(it["_id"], it["extensions"]["event_id"]) for it in broker.drain(facts)}
    )
    assert [node.quarantine() for node in [first, *others]] == [[], [], []]


def test_each_keys_documents_reach_one_node_in_order(
    new_node: NewNode, broker: Broker, database: Database
) -> None:
    nodes = cluster(new_node, 2, broker.table(partitions=32), database.table())
    users, versions = [f"u{number}" for number in range(30)], range(1, 21)
    for version in versions:
        broker.send(
            POSTS,
            *(
                document(it, "message", version=version, data={"user": it, "content": "x"})
                for it in users
            ),
        )
    wait_until(lambda: sum(it.status()["outcomes"]["updated"] for it in nodes) == 19 * len(users))
    shares = [len(node.stored()) for node in nodes]
    assert (sum(shares), min(shares) > 0) == (len(users), True)
    wait_until(lambda: all(database.get(user).get("version") == 20 for user in users))


def test_a_delivery_is_held_until_couchdb_has_it(
    new_node: NewNode, broker: Broker, database: Database
) -> None:
    tables = broker.table(partitions=2), database.table()
    (doomed,) = cluster(new_node, 1, *tables)
    broker.send(POSTS, post("edited"), post("link", "http://real.test/"))
    database.wait_for(4)
    link = next(it for it in map(json.loads, doomed.stored()) if it["dtype"] == "url")
    doomed.command("stop", "transports/couchdb")
    broker.send(UPDATES, post("edited", "first http://a.test/"))
    wait_until(lambda: len(doomed.stored()) == 6)
    doomed.process.kill()

    (heir,) = cluster(new_node, 1, *tables)
    database.wait_for(6)
    broker.send(UPDATES, post("edited", "second"))
    broker.send(
        "documents.ingest.url", document(link["_id"], "url", title="real", data=link["data"])
    )
    wait_until(lambda: database.get("edited")["data"]["content"] == "second")
    wait_until(lambda: "title" in database.get(link["_id"]) and broker.is_settled())
    assert (len(database.revisions()), heir.quarantine()) == (5, [])

    # Its log still has the first update to send, and a relation that has since been retracted.
    doomed.restart()
    wait_until(lambda: doomed.route("couchdb")["behind_bytes"] == 0)
    assert database.get("edited")["data"]["content"] == "second"
    assert len(database.revisions()) == 5

    # To its own store this update is no change.
    heir.stop()
    broker.send(UPDATES, post("edited", "first http://a.test/"))
    wait_until(lambda: database.get("edited")["data"]["content"].startswith("first"))


def test_nodes_must_agree_on_the_number_of_partitions(
    new_node: NewNode, broker: Broker, database: Database
) -> None:
    cluster(new_node, 1, broker.table(partitions=3), database.table())
    for partitions in (2, 4):
        error = new_node().refusal(broker.table(partitions=partitions), database.table())
        assert "give every node the same" in error


def test_an_update_on_another_node_ends_a_recurring_target(
    new_node: NewNode, broker: Broker, database: Database
) -> None:
    queue, tables = (
        broker.observe("documents.target.dispatch.*"),
        (broker.table(partitions=1), database.table()),
    )
    aim = {"actor": "nmap", "target": "a.example", "delay": 1}
    (first,) = cluster(new_node, 1, *tables)
    broker.send("documents.ingest.target", document("t", "target", data=aim | {"recurring": True}))
    broker.take(queue)
    first.command("stop", "transports/rabbitmq")
    cluster(new_node, 1, *tables)
    broker.send("documents.update.target", document("t", "target", data=aim))
    while broker.take(queue).body["data"].get("recurring"):
        pass
    broker.send("documents.ingest.target", document("last", "target", data=aim | {"delay": 3}))
    assert broker.take(queue).body["_id"] == "last"
