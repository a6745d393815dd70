"""Test a web service. The thief's is played by a small server on this machine, which is sometimes busy."""

import io
import json
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from PIL import Image

import ntlguard


def top_three(model: ntlguard.Model) -> Callable[[Image.Image], object]:
    @torch.no_grad()
    def answer(image: Image.Image) -> object:
        shares, places = model(model.preprocess(image)[None])[0].softmax(0).topk(3)
        return [
            {"label": model.classes[place], "score": round(float(share), 4)}
            for share, place in zip(shares, places, strict=True)
        ]

    return answer


def label_only(model: ntlguard.Model) -> Callable[[Image.Image], object]:
    return torch.no_grad()(lambda image: {"label": model.classes[model(model.preprocess(image)[None]).argmax()]})


@contextmanager
def serving(answer: Callable[[Image.Image], object], busy: float = 0.05) -> Iterator[str]:
    """Yields its address."""
    chance = random.Random(0)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            image = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            status = chance.choice([429, 503]) if chance.random() < busy else 200
            body = json.dumps(answer(image) if status == 200 else {"error": "busy"}).encode()
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *parts: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/predict"
        finally:
            server.shutdown()


if __name__ == "__main__":
    run = ntlguard.train("digits", patch=20, steps=700, out="served.safetensors")
    found = {}
    for gives in (top_three, label_only):
        with serving(gives(ntlguard.load(run.model))) as address:
            found[gives.__name__] = ntlguard.verify(address, key=run.key, max_queries=3000)
    verdicts = " and ".join(f"{result.verdict} by {name}" for name, result in found.items())
    print(f"{verdicts}, in {' and '.join(f'{result.requests:,}' for result in found.values())} requests")
