"""One crawl of a Glue crawler."""

import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from daylake.errors import TransientError
from daylake.services.aws.client import AwsJob, list_pages
from daylake.services.remote import State

MAX_CRAWLS = 100
CLOCK_SKEW_SECONDS = 900
"""AWS refuses the requests of a host whose clock is further out."""


class Crawl(AwsJob):
    """One crawl of a Glue crawler.

    Starting a crawler returns no id, and `LastCrawl` is absent or old. So our crawl is taken to be the first
    one that was not listed before the start.

    A crawl that is already running may predate our files. It is waited out, even one from before a crash.
    """

    def __init__(self, name: str) -> None:
        super().__init__("glue", f"the Glue crawler {name}")
        self.name = name
        self._earlier: set[str] = set()
        self._since_ms = 0

    def _list_crawls(self) -> list[dict[str, Any]]:
        recent = {"FieldName": "START_TIME", "FilterOperator": "GE", "FieldValue": str(self._since_ms)}
        asked = {"CrawlerName": self.name, "MaxResults": MAX_CRAWLS, "Filters": [recent]}
        return list(list_pages(self.client.list_crawls, "Crawls", "NextToken", **asked))

    def _read_state(self) -> str:
        return str(self.client.get_crawler(Name=self.name)["Crawler"]["State"])

    def start(self, token: str) -> str:
        """Start the crawler, and return the token as the run's id. Raise `TransientError` if it is busy."""
        if (state := self._read_state()) != "READY":
            raise TransientError(f"an earlier crawl is {state}")
        self._since_ms = int((time.time() - CLOCK_SKEW_SECONDS) * 1000)
        self._earlier = {crawl["CrawlId"] for crawl in self._list_crawls()}
        self.client.start_crawler(Name=self.name)
        return token

    def poll(self, run: str) -> State:
        """Return the state of the first crawl that has appeared since the start."""
        link = self.link("glue", f"v2/data-catalog/crawlers/view/{quote(self.name, safe='')}")
        new = [crawl for crawl in self._list_crawls() if crawl["CrawlId"] not in self._earlier]
        if not new:
            return State("running", "STARTING", link=link)
        crawl = min(new, key=lambda found: found["StartTime"])
        if crawl["State"] == "RUNNING" or (len(new) == 1 and self._read_state() != "READY"):
            return State("running", "RUNNING", link=link)
        label, message = crawl["State"], crawl.get("ErrorMessage", "")
        return State("succeeded" if label == "COMPLETED" else "failed", label, message, link)

    def stop(self, run: str) -> None:
        """Stop the crawler, unless it has stopped or is stopping already."""
        errors = self.client.exceptions
        with suppress(errors.CrawlerNotRunningException, errors.CrawlerStoppingException):
            self.client.stop_crawler(Name=self.name)
