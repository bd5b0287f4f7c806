"""Prices and Glue know a file by its unpacked bytes, whatever becomes of its name."""

import gzip
import json

import pytest

from daylake.ingest import listing
from daylake.ingest.hive import converter
from daylake.storage.buckets import Bucket
from daylake.storage.folders import open_folder
from tests.support.prices import FEBRUARY, HEADER, JANUARY
from tests.support.release import unpack_release

IN_JANUARY, IN_FEBRUARY = ["2021-01-04", "2021-01-05", "2021-01-06"], ["2021-02-01", "2021-02-02"]
BUCKET = "s3://lake/in"
ON_DISK_AND_IN_A_BUCKET = pytest.mark.parametrize(
    "place", ["in", pytest.param(BUCKET, marks=pytest.mark.slow)]
)


class Inbox:
    """The folder from which one pipeline reads."""

    def __init__(self, lake, pipeline, place):
        self.lake, self.pipeline, self.folder = lake, pipeline, open_folder(place)
        lake.set(**{"stocks__source" if pipeline == "stocks" else "glue__input": place})

    def put(self, name, text):
        self.folder.write(name, gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())

    def move(self, old, new):
        content = self.folder.read(old)
        self.folder.delete([old])
        self.put(new, (gzip.decompress(content) if old.endswith(".gz") else content).decode())

    def land(self):
        """Run, and return the day of every stored row, including those that count as duplicates."""
        self.lake.ok("run", self.pipeline)
        table = "stocks.landed" if self.pipeline == "stocks" else "glue.logs"
        return [day for (day,) in self.lake.rows(f"select date from {table} order by 1")]


@pytest.fixture
def place():
    return "in"


@pytest.fixture(params=["stocks", "glue"])
def inbox(request, lake, place):
    if place == BUCKET:
        request.getfixturevalue("aws")
    return Inbox(lake, request.param, place)


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return {number: unpack_release(tmp_path_factory.mktemp("release"), number) for number in (1, 2)}


@ON_DISK_AND_IN_A_BUCKET
def test_packing_a_file_gives_no_new_rows(inbox):
    inbox.put("A.csv", JANUARY)
    inbox.put("B.csv", HEADER + FEBRUARY)
    inbox.land()
    inbox.move("A.csv", "A.csv.gz")
    inbox.put("B.csv.gz", HEADER + FEBRUARY)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    inbox.folder.delete(["B.csv"])
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY


@pytest.mark.parametrize("runs_between", [False, True])
def test_copying_a_file_and_emptying_it_doubles_nothing(inbox, runs_between):
    inbox.put("A.csv", JANUARY)
    inbox.land()
    inbox.put("A (2).csv", JANUARY)
    if runs_between:
        assert inbox.land() == IN_JANUARY
    inbox.put("A.csv", "")
    assert inbox.land() == IN_JANUARY
    inbox.put("A.csv", HEADER + FEBRUARY)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY


def test_emptied_files_are_no_copies_of_each_other(inbox):
    inbox.put("A.csv", JANUARY)
    inbox.put("A (2).csv", HEADER + FEBRUARY)
    inbox.land()
    inbox.put("A.csv", HEADER)
    inbox.put("A (2).csv", HEADER)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    inbox.lake.ok("forget", inbox.pipeline, "--file", "A.csv")
    assert inbox.land() == IN_FEBRUARY


def test_files_that_are_overwritten_with_the_same_bytes_count_once(inbox):
    inbox.put("A.csv", JANUARY)
    inbox.put("A (2).csv", JANUARY.replace("300", "300\n"))
    inbox.land()
    inbox.put("A.csv", JANUARY + FEBRUARY)
    inbox.put("A (2).csv", JANUARY + FEBRUARY)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY


@pytest.mark.slow
@ON_DISK_AND_IN_A_BUCKET
def test_what_is_forgotten_stays_so(inbox):
    inbox.put("A.csv", JANUARY)
    inbox.put("B.csv", HEADER + FEBRUARY)
    inbox.land()
    inbox.lake.ok("forget", inbox.pipeline, "--file", "A.csv")
    for old, new in [("A.csv", "C.csv"), ("C.csv", "k=v/C.csv.gz")]:
        inbox.move(old, new)
        assert inbox.land() == IN_FEBRUARY
    inbox.lake.set(**{f"{inbox.pipeline}__decimal_mark": "."})
    assert inbox.land() == IN_FEBRUARY
    inbox.put("k=v/C.csv.gz", JANUARY.replace("300", "301"))
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY


def test_tickers_with_the_same_bytes_keep_their_own_rows(lake):
    inbox = Inbox(lake, "stocks", "in")
    for ticker in "ABC":
        inbox.put(f"{ticker}.csv", JANUARY)
    inbox.land()
    lake.ok("forget", "stocks", "--ticker", "C")
    inbox.folder.delete(["A.csv", "C.csv"])
    inbox.move("B.csv", "B.csv.gz")
    inbox.land()
    assert lake.rows("select ticker, count(*) from stocks.landed group by 1 order by 1") == [
        ("A", 3),
        ("B", 3),
    ]


@pytest.mark.slow
@ON_DISK_AND_IN_A_BUCKET
@pytest.mark.parametrize("runs_between", [False, True])
def test_the_files_of_a_home_of_format_2_are_known(inbox, releases, runs_between):
    march = HEADER + "2021-03-01,1,1\n"
    for name, text in {
        "A.csv": JANUARY,
        "B.csv.gz": HEADER + FEBRUARY,
        "C.csv": march,
        "D.csv": HEADER,
    }.items():
        inbox.put(name, text)
    releases[2]("run", inbox.pipeline)
    releases[2]("forget", inbox.pipeline, "--file", "C.csv")
    if runs_between:
        assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    inbox.move("A.csv", "A.csv.gz")
    inbox.put("B.csv", HEADER + FEBRUARY)
    inbox.move("C.csv", "old/C.csv")
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    inbox.put("A.csv.gz", HEADER)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY


@pytest.mark.slow
@ON_DISK_AND_IN_A_BUCKET
@pytest.mark.parametrize("inbox", ["glue"], indirect=True)
@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_manifest_goes_on_without_converting_again(inbox, releases, number, monkeypatch):
    for name, text in {"a.csv": JANUARY + "short\n", "b.csv.gz": HEADER + FEBRUARY, "c.csv": HEADER}.items():
        inbox.put(name, text)
    inbox.lake.set(glue__types__volume="int")
    releases[number]("run", "glue")
    files = sorted((inbox.lake.home / "glue").rglob("*.parquet"))
    monkeypatch.setattr(converter, "parse_csv", lambda *given: 1 / 0)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    assert json.loads((inbox.lake.home / "glue/logs_daylake/manifest.json").read_text())["format"] == 3
    monkeypatch.delattr(listing.SourceFile, "digest")
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    assert sorted((inbox.lake.home / "glue").rglob("*.parquet")) == files
    assert inbox.lake.rows("select file, line from glue.rejected") == [("a.csv", 5)]


@pytest.mark.parametrize("place", [BUCKET])
def test_an_object_is_downloaded_once_while_there_is_room(inbox, monkeypatch):
    def fetch(bucket, names, cache):
        downloads.extend(name for name in names if not bucket.locate_cached(name, cache).exists())
        return real(bucket, names, cache)

    downloads, real = [], Bucket.fetch
    monkeypatch.setattr(Bucket, "fetch", fetch)
    monkeypatch.setattr(listing, "KEPT_BYTES", len(HEADER + FEBRUARY))
    inbox.put("A.csv", JANUARY)
    inbox.put("B.csv", HEADER + FEBRUARY)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
    assert downloads.count("B.csv") == 1
    # The larger one was hashed as a stream, and a packed copy of it is not.
    inbox.put("A.csv.gz", JANUARY)
    assert inbox.land() == IN_JANUARY + IN_FEBRUARY
