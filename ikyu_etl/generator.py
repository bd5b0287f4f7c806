"""An invented hotel site: a SQLite database and a JSON Lines log for each day, from a seed.

It has sessions over midnight, logins in mid-session, robots, static files, errors, a proxy, campaigns,
bookings in every state and by phone, and broken lines. It works a day at a time, so its size is limited
only by the disk.
"""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.tables import Window
from ikyu_etl.sample import DAYS, EVENTS

SCHEMA = """
    create table hotels (hotel_id text primary key, name text, area text, created_at text, updated_at text);
    create table users (
        user_id text primary key, name text, email text, phone text, birth_date text, gender text,
        prefecture text, created_at text, updated_at text
    );
    create table bookings (
        booking_id text primary key, hotel_id text, user_id text, booked_at text, checkin_date text,
        checkout_date text, guests integer, total_price numeric, status text, updated_at text
    );
"""
AREAS = ["箱根", "京都", "軽井沢", "伊豆", "沖縄", "東京", "由布院", "ニセコ"]
HOUSES = ["月見", "青葉", "白波", "紅葉", "千鳥", "朝霧", "星空"]
KINDS = ["荘", "ホテル", "の宿", "リゾート", "旅館"]
FAMILY_NAMES = ["佐藤", "鈴木", "高橋", "田中", "伊藤", "渡辺", "山本", "中村"]
GIVEN_NAMES = ["太郎", "花子", "翔", "陽菜", "健一", "美咲", "蓮", "結衣"]
PREFECTURES = ["東京都", "神奈川県", "大阪府", "愛知県", "福岡県", "北海道", "京都府"]
AGENTS = [
    "Mozilla/5.0 (iPhone; CPU iPhone OS 11_0 like Mac OS X) Mobile/15A372",
    "Mozilla/5.0 (Linux; Android 7.0) Chrome/61.0 Mobile Safari/537.36",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/61.0 Safari/537.36",
    "Mozilla/5.0 (iPad; CPU OS 11_0 like Mac OS X) Safari/604.1",
    "Mozilla/5.0 (compatible; ExampleBot/2.1)",
]
REFERRERS = [
    "",
    "",
    "https://www.google.co.jp/search?q=onsen",
    "https://t.co/x1",
    "https://blog.example/trip",
]
PAGES = [
    "/",
    "/search?area=hakone&guests=2",
    "/mypage",
    "/?utm_source=news&utm_medium=email&utm_campaign=autumn&member=1",
    "/?gclid=x",
]
FILES = ["/style.css", "/app.js", "/photos/bath.jpg"]
STATUSES = ["confirmed", "paid", "checked_in", "Checked Out"] * 4 + ["cancelled", "no-show", "pending"]
VIEWS_PER_SESSION = 8

Numbers = Any


def _join(*parts: Any) -> pa.Array:
    texts = [part if isinstance(part, str) else pc.cast(pa.array(part), pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def _pick(options: list[str], numbers: Numbers) -> pa.Array:
    return pa.array(options).take(numbers % len(options))


def _clock(seconds: Numbers) -> pa.Array:
    return pa.array(seconds.astype("datetime64[s]")).cast(pa.string())


def _insert(database: sqlite3.Connection, table: str, *columns: Any) -> None:
    rows = zip(*(pa.array(column).to_pylist() for column in columns), strict=True)
    database.executemany(f"insert into {table} values ({', '.join('?' * len(columns))})", rows)


class Site:
    """A generator of an invented hotel site's database and logs."""

    def __init__(self, events: int = EVENTS, days: Window = DAYS, seed: int = 1, skew: float = 1) -> None:
        """Size the site for about this many events. A `skew` above 1 gives more traffic to a few visitors."""
        self.chance, self.days, self.skew = np.random.default_rng(seed), days, skew
        self.sessions = max(1, events // len(days) // VIEWS_PER_SESSION)
        self.users, self.hotels = max(10, events // 50), max(5, min(5000, int(events**0.5 / 10)))
        self.start = (days.first - date(1970, 1, 1)).days * 86_400
        self.end = self.start + len(days) * 86_400

    def write(self, folder: Path) -> None:
        """Write the database `site.db`, and a log for each day in `logs/`, into the folder."""
        (folder / "logs").mkdir(parents=True)
        with closing(sqlite3.connect(folder / "site.db")) as database, database:
            database.executescript(SCHEMA)
            self._write_hotels(database)
            self._write_users(database)
            for number, day in enumerate(self.days):
                self._write_day(database, folder / "logs" / f"access-{day}.jsonl", number)

    def _write_hotels(self, database: sqlite3.Connection) -> None:
        ids = np.arange(self.hotels)
        created = _clock(self.start - self.chance.integers(1, 3 * 10**7, len(ids)))
        names = _join(_pick(AREAS, ids), " ", _pick(HOUSES, ids), _pick(KINDS, ids))
        _insert(database, "hotels", _join("h", ids + 1), names, _pick(AREAS, ids), created, created)

    def _signed_up(self, users: Numbers) -> Numbers:
        """Return when each user signed up, in seconds.

        The first half did so before the first day, and the rest join at an even pace.
        """
        return self.start + ((2 * users / self.users - 1) * (self.end - self.start)).astype(np.int64)

    def _write_users(self, database: sqlite3.Connection) -> None:
        for first in range(0, self.users, 200_000):
            ids = np.arange(first, min(first + 200_000, self.users))
            draw, created = self.chance.integers(0, 10**8, len(ids)), _clock(self._signed_up(ids))
            _insert(
                database,
                "users",
                _join("u", ids),
                _join(_pick(FAMILY_NAMES, draw), " ", _pick(GIVEN_NAMES, draw // 8)),
                _join("guest", ids, "@mail.example"),
                _join("090-0000-", 1000 + draw % 9000),
                pa.array((draw % 20_000 - 9_000).astype("datetime64[D]")).cast(pa.string()),
                _pick(["female", "male"], draw // 8 + 1),
                _pick(PREFECTURES, draw),
                created,
                created,
            )

    def _write_day(self, database: sqlite3.Connection, path: Path, number: int) -> None:
        chance, count, midnight = self.chance, self.sessions, self.start + number * 86_400
        visitors = (chance.random(count) ** self.skew * self.users * 3).astype(np.int64)
        starts = midnight + np.where(chance.random(count) < 0.05, 85_000, 0)
        starts += (chance.random(count) * (midnight + 86_400 - starts)).astype(np.int64)
        robots = visitors % 50 == 49
        members = (visitors < self.users) & (self._signed_up(visitors) <= starts) & ~robots
        views = chance.geometric(1 / VIEWS_PER_SESSION, count)
        hotels = (chance.random(count) ** 2 * self.hotels).astype(np.int64)

        session = np.repeat(np.arange(count), views)
        firsts = np.cumsum(views) - views
        step = np.arange(len(session)) - firsts[session]
        elapsed = np.cumsum(chance.integers(2, 240, len(session)))
        seconds = np.minimum(starts[session] + elapsed - elapsed[firsts][session], self.end - 1)
        logged_in = members[session] & (step >= np.minimum(visitors % 3, views - 1)[session])
        draw, who = chance.integers(0, 10**6, len(session)), visitors[session]
        viewed = (hotels[session] + draw % 3) % self.hotels + 1
        hotel, is_file = _join("/hotels/h", viewed), (step > 0) & (draw % 11 == 0)
        inside, status = pc.if_else(is_file, "https://inn.example/", ""), np.where(draw % 97 == 0, 404, 200)
        lines = _join(
            *('{"time":"', pc.replace_substring(_clock(seconds), " ", "T"), '+09:00","visitor_id":"v', who),
            *('","user_id":', pc.if_else(logged_in, _join('"u', who, '"'), "null"), ',"path":"'),
            pc.if_else(is_file, _pick(FILES, draw), pc.if_else(draw % 5 < 3, hotel, _pick(PAGES, draw // 5))),
            *('","referrer":"', pc.if_else(step == 0, _pick(REFERRERS, draw // 7), inside)),
            *('","user_agent":"', _pick(AGENTS, np.where(robots[session], 4, who % 4))),
            *('","ip":"10.', who >> 16 & 255, ".", who >> 8 & 255, ".", who & 255, ", 192.0.2.1"),
            *('","status":', status, "}"),
        )
        lines = pc.if_else(chance.random(len(lines)) < 0.0002, pc.utf8_slice_codeunits(lines, 0, 50), lines)
        text = _join(lines.take(np.argsort(seconds, kind="stable")), "\n")
        path.write_bytes(text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py()])

        online = np.flatnonzero(members & (chance.random(count) < 0.15))
        by_phone = chance.integers(0, count, max(1, len(online) // 10))
        ends = seconds[firsts + views - 1][online] + chance.integers(0, 600, len(online))
        self._write_bookings(
            database,
            number,
            np.concatenate([visitors[online], visitors[by_phone] % (self.users // 2)]),
            np.concatenate([hotels[online], hotels[by_phone]]) + 1,
            np.minimum(
                np.concatenate([ends, midnight + chance.integers(32_400, 64_800, len(by_phone))]),
                self.end - 1,
            ),
        )

    def _write_bookings(
        self, database: sqlite3.Connection, day: int, users: Numbers, hotels: Numbers, at: Numbers
    ) -> None:
        chance, count = self.chance, len(users)
        checkin, nights = at // 86_400 + chance.integers(1, 60, count), chance.integers(1, 4, count)
        guests, states = chance.integers(1, 5, count), chance.integers(0, len(STATUSES), count)
        _insert(
            database,
            "bookings",
            _join(f"b{day}-", np.arange(count)),
            _join("h", hotels),
            _join("u", users),
            _clock(at),
            *(
                pa.array(days.astype("datetime64[D]")).cast(pa.string())
                for days in (checkin, checkin + nights)
            ),
            guests,
            (8_000 + hotels * 3_700 % 30_000) * nights * guests,
            _pick(STATUSES, states),
            _clock(at + (states % 4 > 0) * 86_400),
        )
