"""Raw logs and a SQLite database to the DWH, as a careful pandas user would write it.

It is vectorized throughout, parses with pyarrow, and hashes and classifies each distinct value once.
Arguments: the folder of a generated site, the output folder, and `all` to write the tables of the
article's tasks by day, as daylake does, or `dwh` to write only the last.
"""

import hmac
import io
import os
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd

SITE, OUTPUT = map(Path, sys.argv[1:3])
GAP, ZONE, KEY = pd.Timedelta(minutes=30), "Asia/Tokyo", b"a benchmark's masking key"
OUTPUT.mkdir()


def per_value(column, change):
    codes, values = pd.factorize(column)
    return pd.Series(pd.array(change(values), dtype="str").take(codes, allow_fill=True), index=column.index)


def mask(column):
    return per_value(
        column, lambda ids: [hmac.digest(KEY, i.encode(), "sha256").hex()[:32] for i in ids.tolist()]
    )


def write(frame, *names):
    for name in names:
        if sys.argv[3] in ("all", name):
            days = {"day": frame["day"].astype("date32[pyarrow]")} if "day" in frame else {}
            frame.assign(**days).to_parquet(OUTPUT / name, partition_cols=list(days) or None)


def read_log(path):
    whole = b"\n".join(line for line in path.read_bytes().splitlines() if line.endswith(b"}"))
    return pd.read_json(io.BytesIO(whole), lines=True, engine="pyarrow")


events = pd.concat(map(read_log, sorted((SITE / "logs").iterdir())), ignore_index=True)
events["time"] = pd.to_datetime(events["time"], utc=True).dt.tz_convert(ZONE)
events["ip"] = per_value(events["ip"], lambda addresses: addresses.str.replace(",.*", "", regex=True))
for name in ("visitor_id", "user_id", "ip"):
    events[name] = mask(events[name])
events["day"] = events["time"].dt.tz_localize(None).dt.normalize()
events["page"] = per_value(events["path"], lambda paths: paths.str.replace(r"\?.*", "", regex=True))
write(events, "access_log", "warehouse_access_log")
events = events[(events["status"] == 200) & ~events["page"].str.endswith((".css", ".js", ".jpg"))]
events["hotel_id"] = per_value(events["page"], lambda pages: pages.str.extract("^/hotels/([^/]+)")[0])
events["visitor"] = pd.factorize(events["visitor_id"])[0]
events = events.sort_values(["visitor", "time", "page"], ignore_index=True)

starts = (events["visitor"].diff() != 0) | (events["time"].diff() > GAP)
past_second_midnight = events["day"] - events["day"].where(starts).ffill() > pd.Timedelta(days=1)
starts |= past_second_midnight & (events["day"].diff() > pd.Timedelta(0))
grouped = events.groupby(starts.cumsum(), sort=False)
first, last = (
    events[starts].reset_index(drop=True),
    events[starts.shift(-1, fill_value=True)].reset_index(drop=True),
)
sessions = first[["day", "visitor_id"]].assign(
    started_at=first["time"],
    ended_at=last["time"],
    landing_page=first["page"],
    exit_page=last["page"],
    page_views=grouped.size().array,
    user_id=grouped["user_id"].first().array,
    hotels_viewed=grouped["hotel_id"].nunique().array,
    referrer_host=per_value(first["referrer"], lambda urls: urls.str.extract("//([^/]+)")[0]),
    device=per_value(
        first["user_agent"],
        lambda agents: np.select(
            [agents.str.contains(w) for w in ("Bot", "iPad", "Mobi")], ["bot", "tablet", "mobile"], "desktop"
        ),
    ),
)
sessions["session_id"] = sessions["visitor_id"] + "-" + sessions["started_at"].astype("int64").astype("str")
sessions["duration_seconds"] = (sessions["ended_at"] - sessions["started_at"]).dt.total_seconds()
write(sessions, "sessions")

database = sqlite3.connect(SITE / "site.db")
hotels = pd.read_sql("select hotel_id, name, area from hotels", database)
users = pd.read_sql("select user_id, birth_date, gender, prefecture, created_at from users", database)
bookings = pd.read_sql("select * from bookings", database)
bookings = bookings[~bookings["status"].isin(["cancelled", "no-show", "pending"])]
users["user_id"], bookings["user_id"] = mask(users["user_id"]), mask(bookings["user_id"])
years = (pd.to_datetime(users.pop("created_at")) - pd.to_datetime(users.pop("birth_date"))).dt.days // 365.25
users["age_band"] = pd.cut(years, [0, 20, 30, 40, 50, 60, 70, 200], right=False).astype("str")
bookings["booked_at"] = pd.to_datetime(bookings["booked_at"]).dt.tz_localize(ZONE)
write(hotels, "hotels")
write(users, "users", "masked_users")
write(bookings, "bookings", "hotel_bookings")
sessions = sessions.merge(users, on="user_id", how="left")
write(sessions, "session_users")

pairs = bookings.merge(sessions[["user_id", "session_id", "started_at", "ended_at"]].dropna(), on="user_id")
pairs = pairs[pairs["booked_at"].between(pairs["started_at"], pairs["ended_at"] + GAP)]
pairs = pairs.sort_values(["started_at", "session_id"], ascending=[False, True]).drop_duplicates("booking_id")
earned = pairs.sort_values("booked_at")[["session_id", "hotel_id"]].assign(
    bookings=1, revenue=pairs["total_price"]
)
alone = bookings[~bookings["booking_id"].isin(pairs["booking_id"])]
alone = alone[["user_id", "hotel_id"]].assign(
    day=alone["booked_at"].dt.tz_localize(None).dt.normalize(), bookings=1, revenue=alone["total_price"]
)
facts = sessions.merge(earned, on="session_id", how="left")
facts.loc[facts["session_id"].duplicated(), "page_views"] = 0
dwh = pd.concat([facts[(facts["device"] != "bot") | (facts["bookings"] > 0)], alone], ignore_index=True)
dwh = dwh.fillna({"page_views": 0, "bookings": 0, "revenue": 0})
write(dwh.merge(hotels, on="hotel_id", how="left"), "session_facts", "dwh")
# Arrow's threads sometimes abort the process while Python shuts down.
os._exit(0)
