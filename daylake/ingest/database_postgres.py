"""Reading PostgreSQL with COPY, whose text Arrow parses, so that no value becomes a Python object."""

import selectors
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import sqlalchemy as sa
from psycopg import pq, sql

from daylake.errors import DaylakeError
from daylake.ingest.database_queries import split_at_parameters
from daylake.ingest.database_values import (
    CLOCK,
    INSTANT,
    Convert,
    convert_decimals,
    convert_times,
    convert_to,
    require_distinct,
)
from daylake.services.databases import CONNECT_SECONDS

BATCH_BYTES = 8 << 20
_TYPES = """
    select kind.oid, coalesce(base.typname, item.typname, kind.typname), item.oid is not null
    from pg_type as kind
    left join pg_type as item on item.typarray = kind.oid
    left join pg_type as base on base.oid = item.typbasetype
    where kind.oid = any(%s::oid[])
"""


def read_postgres(
    connection: sa.Connection, what: str, query: str, parameters: Mapping[str, object], seconds: int
) -> Generator[pa.Table, None, None]:
    """Yield the query's rows, and receive the next batch while the caller works on the last."""
    driver: Any = connection.connection.driver_connection
    query = _inline(query, parameters, driver)
    try:
        # Leaving early cancels the query. Without the savepoint, that would end the snapshot.
        with driver.transaction():
            columns = _describe(driver, what, query)
            selected = ", ".join(value for value, _ in columns.values())
            places = ", ".join(f"c{at}" for at in range(len(columns)))
            copy = f"copy (select {selected} from ({query}\n) as extracted({places})) to stdout (format csv)"
            with closing(_read_ahead(driver, _receive(driver.pgconn, copy, seconds))) as chunks:
                for chunk in chunks:
                    texts = zip(columns.items(), _parse(chunk, len(columns)), strict=True)
                    yield pa.table({name: convert(text) for (name, (_, convert)), text in texts})
    except psycopg.Error as error:
        raise sa.exc.DBAPIError(query, None, error, connection_invalidated=driver.closed) from None


def _inline(query: str, parameters: Mapping[str, object], driver: psycopg.Connection[Any]) -> str:
    """Return the query with its parameters written into it, since COPY takes none.

    A fraction is written in quotes, so that it gets the type of its column, be it real or money.
    """
    pieces = split_at_parameters(query, "postgresql", parameters)
    values = (parameters[name] for name in pieces[1::2])
    pieces[1::2] = [
        sql.quote(str(value) if isinstance(value, float | Decimal) else value, driver) for value in values
    ]
    return "".join(pieces)


def _describe(driver: psycopg.Connection[Any], what: str, query: str) -> dict[str, tuple[str, Convert]]:
    """Return for each column the SQL that writes it, and the conversion of that text."""
    fields = driver.execute(f"select * from ({query}\n) as extracted limit 0".encode()).description or []
    require_distinct(what, [field.name for field in fields])
    found = driver.execute(_TYPES, [[field.type_code for field in fields]])
    types = {oid: (kind, is_array) for oid, kind, is_array in found}
    columns = {}
    for at, field in enumerate(fields):
        kind, is_array = types[field.type_code]
        value, convert = _choose_reading(kind, field.scale)
        if is_array:
            items = f"to_json(array(select ({value.format('item')})::text from unnest(c{at}) as item))"
            items = f"case when c{at} is not null then {items} end"
            value = f"json_build_object('flat', array_ndims(c{at}) = 1, 'items', {items})"
            convert = partial(_convert_arrays, f"{field.name} of {what}", convert)
        columns[field.name] = (value.format(f"c{at}"), convert)
    return columns


def _choose_reading(kind: str, scale: int | None) -> tuple[str, Convert]:
    """Return the SQL that writes a value of this type, and the conversion of that text.

    A type that is not listed keeps the server's text, such as JSON, a time with its offset, or P1M for a
    month.
    """
    readings: dict[str, tuple[str, Convert]] = {
        **dict.fromkeys(["int2", "int4", "int8", "oid"], ("{}", convert_to(pa.int64()))),
        **dict.fromkeys(["float4", "float8"], ("{}", convert_to(pa.float64()))),
        "bool": ("{}", lambda texts: pc.starts_with(texts, "t")),
        "numeric": ("{}", partial(convert_decimals, scale and max(scale, 0))),
        "money": ("{}::numeric", partial(convert_decimals, 4)),
        "date": ("{}", partial(convert_times, pa.date32())),
        "timestamp": ("{}", partial(convert_times, CLOCK)),
        "timestamptz": ("{} at time zone interval '0'", partial(convert_times, INSTANT)),
        "bytea": ("encode({}, 'hex')", _convert_hex),
    }
    return readings.get(kind, ("{}", convert_to(pa.string())))


def _convert_hex(texts: pa.Array) -> pa.Array:
    values = [None if text is None else bytes.fromhex(text) for text in texts.to_pylist()]
    return pa.array(values, pa.binary())


def _convert_arrays(column: str, convert: Convert, texts: pa.Array) -> pa.Array:
    schema = pa.schema({"flat": pa.bool_(), "items": pa.list_(pa.string())})
    found = schema.empty_table()
    if len(texts):
        document = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")[0].as_buffer()
        found = pyarrow.json.read_json(
            pa.BufferReader(document),
            pyarrow.json.ReadOptions(use_threads=False, block_size=document.size + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    if found["flat"].combine_chunks().false_count:
        raise DaylakeError(
            f"The column {column} holds an array of several dimensions. Select it with to_json(...)."
        )
    lists = found["items"].combine_chunks()
    return pa.ListArray.from_arrays(lists.offsets, convert(lists.values), mask=lists.is_null())


def _parse(chunk: bytearray, width: int) -> list[pa.Array]:
    """Split a chunk of COPY's text into columns. Only a field that is empty and unquoted is null."""
    names = [*map(str, range(width))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(chunk),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(chunk) + 1, column_names=names),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.chunk(0)[1:] for column in table.columns]


def _receive(server: pq.abc.PGconn, copy: str, seconds: int) -> Iterator[bytearray]:
    """Yield whole rows of COPY's text. psycopg's own loop over them takes three times as long."""
    with selectors.DefaultSelector() as selector:
        selector.register(server.socket, selectors.EVENT_READ)

        def wait() -> None:
            if not selector.select(seconds):
                raise psycopg.errors.QueryCanceled(f"timeout: no answer for {seconds} seconds")
            server.consume_input()

        def take_result() -> pq.abc.PGresult | None:
            while server.is_busy():
                wait()
            result = server.get_result()
            if result and result.status == pq.ExecStatus.FATAL_ERROR:
                take_result()
                raise psycopg.errors.error_from_result(result)
            return result

        server.send_query(copy.encode())
        while server.flush():
            server.consume_input()
        started = take_result()
        assert started
        # With a first row of nulls, no chunk is empty, and no value passes for a byte order mark.
        head = b"," * (started.nfields - 1) + b"\n"
        chunk, take_row = bytearray(head), server.get_copy_data
        while True:
            size, row = take_row(1)
            if size > 0:
                chunk += row
            elif size < 0:
                break
            elif len(chunk) < BATCH_BYTES:
                wait()
            else:
                yield chunk
                chunk = bytearray(head)
        while take_result():
            pass
        yield chunk


def _read_ahead(
    driver: psycopg.Connection[Any], chunks: Iterator[bytearray]
) -> Generator[bytearray, None, None]:
    """Yield the chunks, while a thread receives the next.

    However that ends, the connection is left idle, or else closed.
    """
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, chunks, None)
        try:
            while chunk := coming.result():
                coming = thread.submit(next, chunks, None)
                yield chunk
        finally:
            if driver.info.transaction_status == pq.TransactionStatus.ACTIVE:
                with suppress(psycopg.Error):
                    driver.cancel_safe(timeout=CONNECT_SECONDS)
            with suppress(psycopg.Error):
                while coming.result():
                    coming = thread.submit(next, chunks, None)
            if driver.info.transaction_status == pq.TransactionStatus.ACTIVE:
                driver.close()
