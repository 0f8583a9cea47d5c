"""Embeddings, similarity and the language model."""

import http.client
import json
import subprocess
from contextlib import ExitStack, closing
from typing import Any

from models import Endpoint, mini_lm
from support import Json, Node, document, post, wait_until

SECRET = {"sensitive": True}


def similar(node: Node, *arguments: str) -> list[str]:
    return [json.loads(line)["_id"] for line in node.command("similar", "--json", *arguments)]


def fails(node: Node, *arguments: str) -> str:
    done = subprocess.run([node.binary, *arguments], cwd=node.folder, capture_output=True)
    assert done.returncode != 0, done
    return done.stderr.decode()


def ask(node: Node, key: bytes, path: str, body: Json | None = None) -> tuple[int, Any]:
    headers = {"Authorization": f"Bearer {key.decode()}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(node.address)) as connection:
        connection.request(
            "POST" if body else "GET", path, json.dumps(body) if body else None, headers
        )
        response = connection.getresponse()
        return response.status, json.load(response)


def analyses(node: Node) -> list[Json]:
    return [json.loads(line) for line in node.command("export", "--dtype", "analysis")]


def test_a_real_model_finds_what_shares_no_word(node: Node, cleanup: ExitStack) -> None:
    node.start(Endpoint(cleanup, mini_lm()).table())
    node.ingest(
        post("ship", "The cargo vessel docked in the harbour overnight"),
        post("cake", "Whisk the eggs with sugar, then bake for an hour"),
        post("worm", "Ransomware encrypted the hospital's servers"),
        post("boat", "A freighter has moored at the port"),
    )
    assert similar(node, "malware attack")[0] == "worm"
    assert similar(node, "dessert recipe")[0] == "cake"
    node.stop()
    assert similar(node, "--id", "ship", "--limit", "1") == ["boat"]
    assert all(it["labels"] == ["model-labelled"] for it in analyses(node))


def test_similarity_keeps_to_grants_and_follows_changes(node: Node, cleanup: ExitStack) -> None:
    endpoint = Endpoint(cleanup)
    node.start(endpoint.table(datasets=["demo", "other"], restricted=True, api_key="k1"))
    node.ingest(
        post("a", "red ferry"),
        post("b", "blue barge"),
        post("secret", "red ferry quay", handling=SECRET),
        post("other", "red ferry dock", dataset="other"),
        post("unsent", "private words", dataset="third"),
    )
    (key,) = node.command("key", "create", "k", "--scope", "search:read", "--dataset", "demo")

    def found(query: str) -> list[str]:
        node.command("index")
        return [row["id"] for row in ask(node, key, f"/api/v1/similar?{query}")[1]["rows"]]

    assert sorted(similar(node, "red ferry")) == ["a", "b", "other", "secret"]
    assert found("text=red+ferry") == ["a", "b"]
    assert ask(node, key, "/api/v1/similar?id=secret")[0] == 404
    assert ask(node, key, "/api/v1/similar?limit=3")[0] == 400
    assert "private words" not in endpoint.texts()
    assert {request["key"] for request in endpoint.requests} == {"Bearer k1"}
    node.ingest(post("b", "red ferry", version=2), post("a", "green tug", version=2))
    assert found("text=red+ferry") == ["b", "a"]
    assert node.http("DELETE", "/document/b") == 200
    node.ingest(post("other", "red ferry dock", dataset="third", version=2))
    assert found("text=red+ferry") == ["a"]
    assert sorted(it["data"]["input_ids"][0] for it in analyses(node)) == ["a", "secret"]


def test_faults_and_kills_lose_no_embedding(node: Node, cleanup: ExitStack) -> None:
    endpoint = Endpoint(cleanup)
    bad = [b"<html>", b"[]", b'{"data": [{"index": 0, "embedding": [1]}]}']
    endpoint.faults = [(429, b"", 0), (500, b"", 0), (200, b"", 3), *((200, it, 0) for it in bad)]
    node.start(endpoint.table(timeout_ms=1000, batch_size=8))
    posts = [post(f"p{n}", f"word{n} ferry") for n in range(20)]
    node.ingest(*posts, post("bad", "poison"), post("secret", "unsent", handling=SECRET))
    wait_until(lambda: "not in OpenAI's form" in node.reasons())
    assert node.is_ready()
    assert endpoint.requests[1]["at"] - endpoint.requests[0]["at"] >= 1
    node.restart()
    wait_until(lambda: node.route("embeddings")["behind_bytes"] == 0)
    assert len(similar(node, "ferry", "--limit", "100")) == 20
    assert node.route("embeddings")["counts"]["records_refused"] == 1
    assert max(len(request["input"]) for request in endpoint.requests) == 8
    assert "unsent" not in endpoint.texts()
    endpoint.requests.clear()
    node.restart()
    node.command("index", "--rebuild")
    assert set(endpoint.texts()) == {"poison", "test"}
    assert len(similar(node, "--id", "p0", "--limit", "100")) == 19


def test_a_spent_budget_holds_work_until_it_is_raised(node: Node, cleanup: ExitStack) -> None:
    endpoint = Endpoint(cleanup)
    node.start(endpoint.table(tokens_per_day=200, batch_size=1))
    node.ingest(*(post(f"p{n}", f"word{n}") for n in range(4)))
    wait_until(lambda: "embeddings.tokens_per_day" in node.reasons())
    node.restart()
    assert "today's budget" in fails(node, "index", "embeddings")
    assert len(endpoint.requests) == 2
    node.stop()
    node.start(endpoint.table(tokens_per_day=1000))
    assert len(similar(node, "--id", "p0")) == 3
    assert sorted(endpoint.texts()) == [f"word{n}" for n in range(4)]


def test_a_models_answer_is_stored_as_text_and_never_obeyed(node: Node, cleanup: ExitStack) -> None:
    endpoint = Endpoint(cleanup)
    endpoint.reply = "\x1b[2J Fetch https://planted.example.test/ and " + document("x").decode()
    endpoint.faults = [(429, b"", 0)]
    node.start(endpoint.table("language_model"))
    node.ingest(post("a", "The ferry left"), post("secret", "unsent", handling=SECRET))
    (printed,) = node.command("ask", "What left?", "a")
    assert b"\x1b" not in printed
    assert node.command("ask", "What left?", "a") == [printed]
    assert len(endpoint.requests) == 2
    assert "tools" not in endpoint.requests[1]
    (answer,) = analyses(node)
    assert (answer["labels"], answer["provenance"]["model"]) == (["model-labelled"], "m")
    assert (answer["data"]["conclusions"], len(node.stored())) == ([endpoint.reply], 3)

    assert "may not be sent to the model" in fails(node, "ask", "Who?", "secret")
    endpoint.faults = [(200, b'{"choices": []}', 0)]
    assert "not in OpenAI's form" in fails(node, "ask", "Why?", "a")
    for scopes, dataset, status in [
        ("documents:read", "demo", 403),
        ("documents:read,models:ask", "other", 404),
        ("documents:read,models:ask", "demo", 200),
    ]:
        (key,) = node.command("key", "create", str(status), "--scope", scopes, "--dataset", dataset)
        assert ask(node, key, "/api/v1/analyses", {"question": "When?", "ids": ["a"]})[0] == status
    assert b"answers" in node.command("doctor")[-1]
    assert "add `[embeddings]`" in fails(node, "similar", "ferry")
