"""Real servers on loopback. A test that needs one fails if it cannot be started."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import boto3
import pytest
from processes import wait_for

PASSWORD = "pg-s3cr3t-5f1c"
S3_KEYS = ("testkey", "s3-s3cr3t-9a7e")


def program(name):
    found = shutil.which(name, path=os.environ.get("TENTER_TEST_SERVERS"))
    assert found, f"{name} is not installed; `cargo xtask test` installs it with micromamba"
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, is_ready, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as server:
        try:
            wait_for(lambda: server.poll() is not None or is_ready())
            assert server.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            server.send_signal(signal.SIGINT)


class Postgres:
    def __init__(self, folder):
        self.port, self.certificate = free_port(), folder / "ca.crt"
        self.url = f"postgres://owner@localhost:{self.port}/postgres?hostaddr=127.0.0.1"

    def attempt(self, statements):
        command = [program("psql"), "-qAt", "-v", "ON_ERROR_STOP=1", self.url, "-c", statements]
        environment = os.environ | {"PGPASSWORD": PASSWORD}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def run(self, statements):
        ran = self.attempt(statements)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout


@pytest.fixture(scope="session")
def postgres():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        server, options = Postgres(folder), {"cwd": folder}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for name, arguments in [
            ("initdb", "-U owner -A scram-sha-256 --pwfile password --no-sync -E UTF8 data"),
            ("openssl", f"{certify} -subj /CN=ca -keyout ca.key -out ca.crt"),
            (
                "openssl",
                f"{certify} -subj /CN=db -keyout data/server.key -out data/server.crt -CA ca.crt"
                " -CAkey ca.key -addext subjectAltName=DNS:localhost"
                " -addext basicConstraints=CA:false",
            ),
        ]:
            command = [program(name), *arguments.split()]
            subprocess.run(command, check=True, capture_output=True, **options)
        settings = f"-D data -h 127.0.0.1 -p {server.port} -k {folder} -F -l -c timezone=Asia/Tokyo"
        command = [program("postgres"), *settings.split()]
        with serving(command, lambda: server.attempt("select").returncode == 0, **options):
            yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """An S3 client. Its `meta.endpoint_url` is the server's address."""
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"

    def is_ready():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://{address}/minio/health/cluster").status == 200

    off = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    environment = off | {"MINIO_ROOT_USER": S3_KEYS[0], "MINIO_ROOT_PASSWORD": S3_KEYS[1]}
    command = [program("minio"), "server", "data", "--address", address, "--certs-dir", "certs"]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with serving(command, is_ready, cwd=folder, env=os.environ | environment):
        yield boto3.client(
            "s3",
            endpoint_url=f"http://{address}",
            region_name="us-east-1",
            aws_access_key_id=S3_KEYS[0],
            aws_secret_access_key=S3_KEYS[1],
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.requests.append(self)
        reply = self.server.answer(self)
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    """Starts HTTP servers. `answer(request)` gives a body, or a status, headers and a body."""
    servers = []

    def start(answer):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
