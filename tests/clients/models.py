"""An OpenAI-compatible endpoint on loopback, with a real small model or a stand-in behind it."""

import json
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support import Json, table

Embed = Callable[[str], list[float]]
# A status, a body, and the seconds before they are sent.
Fault = tuple[int, bytes, float]


def bag_of_words(text: str) -> list[float]:
    places = [zlib.crc32(word.encode()) % 64 for word in text.split()]
    return [float(places.count(place)) for place in range(64)]


def mini_lm() -> Embed:
    """sentence-transformers/all-MiniLM-L6-v2, in its ONNX export."""
    name = "Xenova/all-MiniLM-L6-v2"
    settings = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    settings.padding = None
    tokenizer = settings.compile()
    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))

    def embed(text: str) -> list[float]:
        it = tokenizer.encode(text)
        given = {"input_ids": [it.ids], "attention_mask": [it.attention_mask]}
        states = session.run(None, {**given, "token_type_ids": [it.type_ids]})[0][0]
        return [float(value) for value in states.mean(axis=0)]

    return embed


class Endpoint:
    """It keeps each request, and answers the next with any of `faults`."""

    def __init__(self, cleanup: ExitStack, embed: Embed = bag_of_words) -> None:
        self.embed, self.reply = embed, "It was the ferry."
        self.requests: list[Json] = []
        self.faults: list[Fault] = []
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                more = {"at": time.monotonic(), "key": self.headers["Authorization"]}
                endpoint.requests.append({**request, **more})
                faults = endpoint.faults
                self.send(*(faults.pop(0) if faults else endpoint.answer(self.path, request)))

            def do_GET(self) -> None:
                self.send(200 if self.path == "/v1/models" else 404, b'{"data": []}', 0)

            def send(self, status: int, body: bytes, delay: float) -> None:
                time.sleep(delay)
                with suppress(OSError):
                    self.send_response_only(status)
                    self.send_header("Retry-After", "1" if status == 429 else "0")
                    self.end_headers()
                    self.wfile.write(body)

        self.server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        cleanup.callback(self.server.shutdown)

    def answer(self, path: str, request: Json) -> Fault:
        reply: Json = {"usage": {"total_tokens": 100}}
        if path == "/v1/chat/completions":
            reply["choices"] = [{"message": {"content": self.reply}, "finish_reason": "stop"}]
        elif any("poison" in text for text in request["input"]):
            return 400, b"{}", 0
        else:
            rows = enumerate(map(self.embed, request["input"]))
            reply["data"] = [{"index": at, "embedding": it} for at, it in rows][::-1]
        return 200, json.dumps(reply).encode(), 0

    def table(self, name: str = "embeddings", **settings: object) -> str:
        url = f"http://127.0.0.1:{self.server.server_port}/v1"
        return table(f"[{name}]", **{"url": url, "model": "m", "datasets": ["*"], **settings})

    def texts(self) -> list[str]:
        return [text for request in self.requests for text in request["input"]]
