"""Uploading the job's script, and creating or updating the job and the crawler."""

import io
import json
import math
import zipfile
from importlib.metadata import version
from pathlib import Path

import daylake
import glue_flow
from daylake.ingest import HiveTable
from daylake.services import Aws
from glue_flow.request import ARGUMENT, Request
from glue_flow.settings import GlueSettings

GLUE_VERSION = "5.1"
"""Spark 3.5 and Python 3.11."""
LIBRARIES = ("pyarrow", "charset-normalizer", "obstore", "python-calamine")
"""What the converter imports, beyond the numpy and boto3 that Glue has."""


def _pack() -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for package in (daylake, glue_flow):
            folder = Path(str(package.__file__)).parent
            for path in sorted(folder.rglob("*.py")):
                archive.write(path, path.relative_to(folder.parent))
    return content.getvalue()


def deploy(options: GlueSettings, request: Request, table: HiveTable, aws: Aws) -> list[str]:
    """Upload the code beside the output, put the job and any crawler in place, and return what was done."""
    output = table.output
    code = f"{output.folder.url}/{output.work}/code"
    output.folder.write(f"{output.work}/code/script.py", Path(__file__).with_name("script.py").read_bytes())
    output.folder.write(f"{output.work}/code/daylake.zip", _pack())
    job = {
        "Role": options.role,
        "GlueVersion": GLUE_VERSION,
        "Command": {"Name": "glueetl", "ScriptLocation": f"{code}/script.py", "PythonVersion": "3"},
        "DefaultArguments": {
            "--extra-py-files": f"{code}/daylake.zip",
            "--additional-python-modules": ",".join(f"{name}=={version(name)}" for name in LIBRARIES),
            ARGUMENT: request.encode(),
        },
        "ExecutionProperty": {"MaxConcurrentRuns": 1},
        "WorkerType": "G.1X",
        "NumberOfWorkers": options.workers,
        "Timeout": min(math.ceil(options.timeout_seconds / 60), 7 * 24 * 60),
        "MaxRetries": 0,
    }
    verb = "Created" if aws.put_job(str(options.job), job) else "Updated"
    done = [f"Uploaded the script to {code}/.", f"{verb} the job {options.job}."]
    if not options.crawler:
        return done
    crawler = {
        "Role": options.role,
        "Targets": {"S3Targets": [{"Path": f"{output.url}/"}]},
        "SchemaChangePolicy": {
            "UpdateBehavior": "UPDATE_IN_DATABASE",
            "DeleteBehavior": "DELETE_FROM_DATABASE",
        },
        # Files with different columns make one table, whose columns all partitions share.
        "Configuration": json.dumps(
            {
                "Version": 1.0,
                "Grouping": {"TableGroupingPolicy": "CombineCompatibleSchemas"},
                "CrawlerOutput": {"Partitions": {"AddOrUpdateBehavior": "InheritFromTable"}},
            }
        ),
    }
    is_new = aws.open_database(options.database or "default").put_crawler(options.crawler, crawler)
    return [*done, f"{'Created' if is_new else 'Updated'} the crawler {options.crawler}."]
