"""Downloads, against a server on the loopback interface."""

import gzip
import hashlib
import io
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.utils
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torchvision
from PIL import Image

from ntlguard.data.catalogue import find_entry
from ntlguard.data.lookup import load_data

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 28, 28), np.uint8)
LABELS = np.arange(40) % 7


class Handler(BaseHTTPRequestHandler):
    """Serves files as the Hub does: a HEAD request gives a file's commit, tag and size."""

    def do_HEAD(self):
        if self.path not in self.server.files:
            self.send_error(404)
            return None
        content = self.server.files[self.path]
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()[:40]}"')
        self.send_header("Content-Length", str(len(content) + self.server.missing_bytes))
        self.end_headers()
        return content

    def do_GET(self):
        self.server.asked.append(self.path)
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.missing_bytes = {}, [], 0
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", address)
        # Should a test fall back on torchvision's own hosts, that request ends here too.
        for name, value in {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("urllib.request._opener", None)
        monkeypatch.setenv("NTLGUARD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda _: None)  # The Hub client waits between its retries.
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"{address}/mirror/"])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        forget_sessions = getattr(huggingface_hub.utils, "reset_sessions", bool)  # Before 1.0 they stay offline.
        forget_sessions()
        yield server
        forget_sessions()
        server.shutdown()


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


def publish(server, name, **more_columns):
    hub = find_entry(name).hub
    for path, rows in ((hub.train, slice(None)), (hub.test, slice(10))):
        columns = {hub.image_column: [png(image) for image in IMAGES], "label": LABELS, **more_columns}
        file = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table(columns)[rows], file)
        server.files[f"/datasets/{hub.repository}/resolve/{hub.revision}/{path}"] = file.getvalue()


@pytest.mark.parametrize("name", ["mnist", "usps", "svhn", "mnist-m", "cifar10", "stl10"])
def test_a_set_is_downloaded_once(server, name, tmp_path, capsys):
    publish(server, name)
    for _ in range(2):
        data = load_data(name, "--source")
        assert np.array_equal(data.train.images[..., 0], IMAGES)
        assert np.array_equal(data.test.labels, LABELS[:10])
        assert data.classes == find_entry(name).classes
    assert len(server.asked) == 2
    assert f"Downloading {name}" in capsys.readouterr().err
    assert {path.name for path in (tmp_path / "cache").iterdir()} <= {f"{name}.npz", f"{name}.lock"}


def test_pacs_keeps_one_domain_and_splits_it(server):
    publish(server, "pacs-art", domain=["art_painting"] * 30 + ["photo"] * 10)
    data = load_data("pacs-art", "--source")
    found = [image.tobytes() for split in (data.train, data.test) for image in split.images]
    assert sorted(found) == sorted(image.tobytes() for image in IMAGES[:30])
    assert 0 < len(data.test) < len(data.train)


def test_torchvision_is_the_second_source(server, monkeypatch):
    images = gzip.compress(struct.pack(">4I", 0x803, *IMAGES.shape) + IMAGES.tobytes())
    labels = gzip.compress(struct.pack(">2I", 0x801, len(LABELS)) + LABELS.astype(np.uint8).tobytes())
    files = {name: images if "images" in name else labels for name, _ in torchvision.datasets.MNIST.resources}
    server.files = {f"/mirror/{name}": content for name, content in files.items()}
    checksums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    monkeypatch.setattr(torchvision.datasets.MNIST, "resources", checksums)
    assert np.array_equal(load_data("mnist", "--source").train.images[..., 0], IMAGES)


def test_a_broken_download_leaves_nothing_and_can_be_repeated(server, refused):
    publish(server, "mnist")
    server.missing_bytes = 100
    assert "download failed" in refused("train", "--source", "mnist", "--patch", 20, code=5)
    server.missing_bytes = 0
    assert len(load_data("mnist", "--source").train) == 40


def test_a_login_page_is_not_cached_as_data(server, refused):
    publish(server, "mnist")
    server.files = dict.fromkeys(server.files, b"<html>Please log in</html>")
    assert "download failed" in refused("train", "--source", "mnist", "--patch", 20, code=5)


def test_no_network(server, refused):
    server.shutdown()
    server.server_close()
    assert "NTLGUARD_DATA" in refused("train", "--source", "mnist", "--patch", 20, code=5)
