"""What to convert, and its form as a Glue job's argument."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from daylake.ingest import Spelling

ARGUMENT = "--daylake_request"


@dataclass(frozen=True)
class Request:
    input: str
    output: str
    types: Mapping[str, str] | None = None
    keys: Sequence[str] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of `Spelling`."""

    @property
    def spelling(self) -> Spelling:
        return Spelling("glue.{}", **self.settings)


def encode_request(request: Request) -> str:
    """In Base64, since Glue does not hand nested JSON to a script intact."""
    return base64.b64encode(json.dumps(asdict(request)).encode()).decode()


def decode_request(argument: str) -> Request:
    return Request(**json.loads(base64.b64decode(argument)))
