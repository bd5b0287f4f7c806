"""A MariaDB server of the tests' own, on loopback."""

import getpass
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pymysql

from tests.support.webserver import free_port, wait_for


@contextmanager
def serve_mariadb():
    """Yield the URL of an empty database."""
    port = free_port()

    def create_database():
        with suppress(pymysql.OperationalError), pymysql.connect(host="127.0.0.1", port=port) as connection:
            return connection.cursor().execute("create database site")

    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        subprocess.run(["mariadb-install-db", *options], check=True, capture_output=True)
        listening = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        server = subprocess.Popen(
            ["/usr/sbin/mariadbd", *options, *listening, "--skip-grant-tables", "--sql-mode="],
            stderr=subprocess.DEVNULL,
        )
        try:
            wait_for(create_database, "MariaDB")
            yield f"mysql://tester@127.0.0.1:{port}/site"
        finally:
            server.kill()
            server.wait()
