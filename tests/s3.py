"""A real S3 server on loopback."""

import logging
import threading
import urllib.request
import uuid
from contextlib import contextmanager

import pytest

CREDENTIALS = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_DEFAULT_REGION": "us-east-1"}


@contextmanager
def s3_server(conditional=True):
    """Yields its address. Without `conditional` it ignores If-None-Match, as some real servers do."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    moto, lock = create_backend_app("s3"), threading.Lock()

    def app(environ, start_response):
        if not conditional:
            environ.pop("HTTP_IF_NONE_MATCH", None)
        with lock:  # moto checks a condition and then writes, which S3 does in one step
            return list(moto(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


def new_bucket(endpoint):
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{name}", method="PUT")).close()
    return f"s3://{name}"


@pytest.fixture(scope="session")
def s3_endpoint():
    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    """An empty bucket's URL. This process and its children find the server through the environment."""
    for name, value in {**CREDENTIALS, "AWS_ENDPOINT_URL": s3_endpoint}.items():
        monkeypatch.setenv(name, value)
    return new_bucket(s3_endpoint)
