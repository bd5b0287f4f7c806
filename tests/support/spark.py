"""A standalone Spark master with two worker processes, on loopback."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.webserver import free_port, wait_for


@contextmanager
def serve_spark(folder):
    """Yield the master's URL, and a function that asks it for its state."""
    import pyspark

    home, port, page = Path(pyspark.__file__).parent, free_port(), free_port()
    env = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_DAEMON_MEMORY": "300m",
    }
    url, processes = f"spark://127.0.0.1:{port}", []
    folder.mkdir()
    (folder / "spark.conf").write_text("spark.master.rest.enabled false\n")

    def start(name, *arguments):
        command = [
            home / "bin" / "spark-class",
            f"org.apache.spark.deploy.{name}",
            "--host",
            "127.0.0.1",
            "--properties-file",
            "spark.conf",
        ]
        with (folder / f"{len(processes)}.log").open("w") as log:
            processes.append(
                subprocess.Popen(
                    [*command, *map(str, arguments)],
                    cwd=folder,
                    env=env,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def ask():
        with suppress(httpx.TransportError, ValueError):
            return httpx.get(f"http://127.0.0.1:{page}/json/").json()
        return {}

    try:
        start("master.Master", "--port", port, "--webui-port", page)
        wait_for(ask, "the master")
        for number in range(2):
            start(
                "worker.Worker",
                "--cores",
                1,
                "--memory",
                "1g",
                "--webui-port",
                free_port(),
                "--work-dir",
                folder / f"work{number}",
                url,
            )
        wait_for(lambda: ask().get("aliveworkers") == 2, "the workers")
        yield url, ask
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
