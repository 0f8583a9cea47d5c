"""Attached pictures, through the real Tesseract."""

import json
import subprocess

from PIL import Image, ImageDraw, ImageFont

from support import Json, Node, table, wait_until

URL = "https://example.org/harbour/notice"


def draw(node: Node) -> None:
    picture = Image.new("L", (1300, 140), "white")
    ImageDraw.Draw(picture).text((30, 40), f"Read {URL} today", font=ImageFont.load_default(48))
    picture.save(node.folder / "notice.png")


def stored(node: Node, dtype: str) -> list[Json]:
    return [json.loads(line) for line in node.command("export", "--dtype", dtype)]


def test_a_picture_of_a_url_yields_that_url(node: Node) -> None:
    draw(node)
    (node.folder / "broken.png").write_bytes((node.folder / "notice.png").read_bytes()[:200])
    (node.folder / "list.png").write_text(str(node.folder / "notice.png"))
    (node.folder / "ocr.toml").write_text("[ocr]")
    node.command("attach", "broken.png", "list.png", "notice.png", "--config", "ocr.toml")
    assert [it["data"]["url"] for it in stored(node, "url")] == [URL]
    assert [it["data"]["status"] for it in stored(node, "evidence-record")] == ["failed", "read"]
    (found,) = node.command("search", "--json", "today")
    assert b'"action":"tool.run"' in node.command("audit")[-1]

    node.start("[ocr]")
    assert node.http("DELETE", "/document/" + json.loads(found)["data"]["source_id"]) == 200
    wait_until(lambda: len(stored(node, "evidence-record")) == 1 and not stored(node, "relation"))


def test_a_missing_or_stalled_tesseract_loses_nothing(node: Node) -> None:
    draw(node)
    node.start(table("[ocr]", bin="./stalled"))
    doctor = subprocess.run([node.binary, "doctor"], cwd=node.folder, capture_output=True)
    assert doctor.returncode == 2
    assert b"install it" in doctor.stdout
    node.command("attach", "notice.png", "--restricted")
    assert "install it" in node.reasons()
    assert node.is_ready()

    stalled = node.folder / "draft"
    stalled.write_text("#!/bin/sh\ntouch began\nexec sleep 600\n")
    stalled.chmod(0o755)
    stalled.rename(node.folder / "stalled")
    wait_until((node.folder / "began").exists)
    node.tables = ["[ocr]"]
    node.restart()
    wait_until(lambda: stored(node, "url"))
    (key,) = node.command("key", "create", "k", "--scope", "documents:read", "--dataset", "*")
    url = "/document/" + stored(node, "url")[0]["_id"]
    assert node.http("GET", url) == 200
    (node.folder / "starplane-data/admin.key").write_bytes(key)
    assert node.http("GET", url) == 404
