"""Real object storage servers on loopback, and a relay that drops requests."""

import base64
import hmac
import itertools
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress
from email.utils import formatdate

import boto3
import httpx

from tests.support.aws import serve_moto
from tests.support.webserver import free_port, wait_for
from tests.support.workspace import ROOT

TOOLS = ROOT / ".venv" / "tools"
S3_KEY, S3_SECRET = "dummy-key", "dummy-secret-of-the-tests"
AZURE_KEY = base64.b64encode(b"a dummy key for Azurite").decode()


@contextmanager
def start(folder, *command, **variables):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "server.log").open("w") as log:
        options = {"cwd": folder, "env": os.environ | variables, "stdout": log, "stderr": log}
        process = subprocess.Popen([*map(str, command)], start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def name_s3(url):
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


@contextmanager
def serve_s3(folder):
    """SeaweedFS with the bucket `lake`, or moto where that is not installed. Yields its URL."""
    with _serve_seaweed(folder) if (TOOLS / "seaweedfs").exists() else serve_moto() as url:
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=url, aws_access_key_id=S3_KEY, aws_secret_access_key=S3_SECRET
        )
        client.create_bucket(Bucket="lake")
        client.put_object(Bucket="lake", Key="ready", Body=os.urandom(10_000))
        yield url


@contextmanager
def _serve_seaweed(folder):
    folder.mkdir(parents=True, exist_ok=True)
    user = {
        "name": "tests",
        "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -s3 -s3.config=s3.json -s3.port.iceberg=0"
    flags += " -master.volumeSizeLimitMB=2000 -volume.max=50 -master.raftHashicorp"
    with start(
        folder,
        TOOLS / "seaweedfs/bin/weed",
        "server",
        *flags.split(),
        *(f"-{k}={v}" for k, v in ports.items()),
    ):
        wait_for(lambda: is_open(ports["s3.port"]), "SeaweedFS")
        yield f"http://127.0.0.1:{ports['s3.port']}"


@contextmanager
def serve_azurite(folder):
    """With the container `lake`. Yields the variables that lead to it."""
    port, program = free_port(), TOOLS / "azurite/node_modules/.bin/azurite-blob"
    flags = [
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        port,
        "--disableTelemetry",
        "--skipApiVersionCheck",
        "--silent",
    ]
    with start(folder, program, *flags, AZURITE_ACCOUNTS=f"tests:{AZURE_KEY}"):
        wait_for(lambda: is_open(port), "Azurite")
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        signed = (
            "PUT"
            + "\n" * 12
            + "".join(f"{k}:{v}\n" for k, v in headers.items())
            + "/tests/tests/lake\nrestype:container"
        )
        proof = base64.b64encode(hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), "sha256")).decode()
        url = f"http://127.0.0.1:{port}/tests"
        httpx.put(
            f"{url}/lake?restype=container", headers=headers | {"authorization": f"SharedKey tests:{proof}"}
        ).raise_for_status()
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": "tests",
            "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_ALLOW_HTTP": "true",
        }


@contextmanager
def drop_requests(url, every):
    """Yield the URL of a relay that hangs up on one request in `every`, and the list of those."""
    numbers, dropped = itertools.count(1), []

    def relay(source, target, watches):
        with suppress(OSError):
            while data := source.recv(2**16):
                if (
                    watches
                    and re.match(rb"(GET|PUT|POST|HEAD|DELETE) /", data)
                    and next(numbers) % every == 0
                ):
                    dropped.append(data.partition(b" HTTP")[0])
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as upstream:
                for end in (self.request, upstream):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay, args=[upstream, self.request, False], daemon=True).start()
                relay(self.request, upstream, True)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 100

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", dropped
        server.shutdown()
