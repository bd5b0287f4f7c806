"""What the flow converts, and its form as a Glue job's argument."""

import base64
import json
from dataclasses import asdict

from daylake.ingest import Conversion

ARGUMENT = "--daylake_request"


class Request(Conversion):
    """The flow's conversion. With nothing set, it partitions as the article does."""

    SECTION = "glue"
    USUAL_KEYS = ("year", "month", "day", "hour")

    def encode(self) -> str:
        """Return the request in Base64, since Glue does not hand nested JSON to a script intact."""
        return base64.b64encode(json.dumps(asdict(self)).encode()).decode()

    @classmethod
    def decode(cls, argument: str) -> "Request":
        """Return the request that `encode` wrote."""
        return cls(**json.loads(base64.b64decode(argument)))
