"""Fetching a query's result: as Arrow through the Storage Read API, or else as pages of JSON."""

import logging
from collections.abc import Iterator
from importlib import import_module
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from daylake.services.bigquery.jobs import Dataset, exceptions  # type: ignore[attr-defined]

MAX_STREAMS = 4
"""Each stream holds a batch in memory."""

log = logging.getLogger(__name__)


def read_batches(dataset: Dataset, table: Any) -> Iterator[pa.RecordBatch]:
    """Yield the table's rows as Arrow batches, through the Storage Read API where that can be used."""

    def list_rows() -> Any:
        return dataset.client.list_rows(table, page_size=100_000, timeout=600)

    if reader := _connect_reader(dataset):
        with reader:
            batches = list_rows().to_arrow_iterable(reader, max_stream_count=MAX_STREAMS)
            try:
                first = list(islice(batches, 1))
            except exceptions.Forbidden:
                log.warning("Results come as slow JSON pages without roles/bigquery.readSessionUser.")
            else:
                yield from chain(first, batches)
                return
    yield from list_rows().to_arrow_iterable()


def _connect_reader(dataset: Dataset) -> Any:
    options = dataset.options
    if options.endpoint and not options.read_endpoint:
        return None
    try:
        client = import_module("google.cloud.bigquery_storage").BigQueryReadClient
    except ImportError:
        log.warning("Results come as slow JSON pages. Install daylake with the extra [bigquery] again.")
        return None
    if not options.endpoint:
        return client()
    channel = import_module("grpc").insecure_channel(options.read_endpoint)
    return client(transport=client.get_transport_class("grpc")(channel=channel))
