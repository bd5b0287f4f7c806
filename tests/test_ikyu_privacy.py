import stat
from datetime import date
from unittest import mock
from urllib.parse import quote

import pyarrow as pa
import pytest

from daylake.storage.folders import open_folder
from ikyu_etl.logs import texts
from tests.support.leaks import find_leaks
from tests.support.site import KEY, TOTALS, Booking, Event, at, use_site

NAME, EMAIL, PHONE, USER, IP, VISITOR = (
    "山田秘密",
    "hidden.one@mail.example",
    "090-5555-0199",
    "user-8472-x",
    "198.51.100.77",
    "cookie-31337",
)
SECRETS = [NAME, quote(NAME), "hidden.one", PHONE, USER, IP, VISITOR, KEY]


def test_planted_personal_data_reaches_no_table_file_or_output(lake):
    person = {"user_id": USER, "name": NAME, "email": EMAIL, "phone": PHONE, "birth_date": date(1984, 7, 23)}
    bookings = [Booking("a", USER, at("03-01 10:05")), Booking("b", USER, at("03-01 10:06"), status=EMAIL)]
    use_site(lake, bookings=bookings)
    assert EMAIL not in lake.fails("run", "ikyu")
    use_site(lake, bookings=bookings[:1], users=[person, person | {"user_id": None}])
    query = f"n={quote(NAME)}&m={NAME}&{EMAIL}&t={PHONE}&u={USER}&ip={IP}&utm_source=mail&utm_medium={quote(EMAIL)}#{PHONE}"
    paths = [
        f"/hotels/h1?{query}",
        f"/users/{USER}/stays",
        f"/unsubscribe/{quote(EMAIL)}",
        f"/a;sid={VISITOR}",
        f"http://{IP}/x",
    ]
    referrers = [f"https://{USER}:{PHONE}@blog.example/{NAME}?{query}", f"http://{IP}:8080/"] * 3
    lines = [
        Event(at("03-01 10:00"), VISITOR, USER, path).line(
            ip=IP, referrer=referrer, email=EMAIL, user_agent=f"Mozilla/5.0 ({EMAIL})"
        )
        for path, referrer in zip(paths, referrers, strict=False)
    ]
    everything = " ".join(SECRETS[:-1])
    lake.write(
        "logs/a.jsonl",
        "".join(lines) + lines[0][:-9] + f"\n{everything}\n" + lines[0].replace("2021-03-01T", EMAIL),
    )
    lake.write(
        "logs/b.csv",
        f"time,visitor_id,user_id,path,ip\n2021-03-01 10:01,{VISITOR},{USER},/?{query},{IP}\n{everything}\n",
    )
    lake.write(
        "logs/c.log",
        f'{IP} - {USER} [01/Mar/2021:10:02:00 +0900] "GET /?{query} HTTP/1.1" 200 1 "{referrers[0]}" "Mozilla/5.0 (X11)"\n',
    )
    lake.write("logs/d.txt", f"{everything}\n")

    process = lake.spawn("daylake", "run", "ikyu")
    output = process.communicate()[0]
    assert process.returncode == 1 and "d.txt was refused" in output
    assert lake.rows(TOTALS) == [(7, 1, 100)]
    assert lake.one("select count(*) from ikyu.rejected") == 5
    assert lake.rows("select distinct query from ikyu.access_log where query is not null") == [
        ("utm_source=mail",)
    ]
    assert find_leaks(lake.home, SECRETS, output, lake.ok("status").out, str(lake.dump("ikyu"))) == []
    assert [where for _, where in find_leaks(lake.home, ["1984-07-23"]) if "/dagster/" in where] == []


def test_each_home_makes_its_own_key_and_refuses_another(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v")])
    lake.set(ikyu__masking_key="")
    keys = set()
    for home in ("one", "two"):
        lake.set(home=home)
        keys.add(lake.land("ikyu.landed_events", "visitor_key")[1][0])
    assert len(keys) == 2
    assert stat.S_IMODE((lake.folder / "two" / "masking.key").stat().st_mode) == 0o600
    lake.set(ikyu__masking_key=KEY)
    assert "not the masking key that this home was built with" in lake.fails("run", "ikyu")


@pytest.mark.parametrize(
    ("agent", "stored"),
    [
        ("Mozilla/5.0 (uid=quill) Safari/605.1", "Mozilla/5.0 (uid=*) Safari/605.1"),
        ("App/2.1 (name=Ann Quill; iOS 17)", "App/2.1 (name=*; iOS 17)"),
        ("App uid%3Dquill", "App uid%3D*"),
        ("App/2.1 (User: quill)", "App/2.1 (User:*)"),
        ("App/2.1 UserId/quill", "App/2.1 UserId/*"),
        ("App/2.1 uid=quill Mobile/15E148", "App/2.1 uid=* Mobile/15E148"),
        ("Mozilla/5.0 (compatible; ChatGPT-User/1.0)", "Mozilla/5.0 (compatible; ChatGPT-User/1.0)"),
    ],
)
def test_a_labelled_value_in_a_user_agent_is_masked(agent, stored):
    assert texts.clean_agents(pa.array([agent, stored])).to_pylist() == [stored, stored]


def test_agents_that_were_stored_in_clear_are_masked_without_their_log(lake):
    use_site(lake)
    log = lake.write("logs/a.jsonl", Event(at("03-01 10:00"), "v").line(user_agent="Mozilla/5.0 (uid=quill)"))
    with mock.patch.multiple(texts, MASKING=4, clean_agents=lambda agents: agents):
        lake.ok("run", "ikyu")
    assert find_leaks(lake.home, ["quill"])
    log.unlink()
    lake.ok("run", "ikyu")
    assert lake.rows("select user_agent from ikyu.access_log") == [("Mozilla/5.0 (uid=*)",)]
    assert find_leaks(lake.home, ["quill"]) == []


VISITORS = "select distinct visitor_key from ikyu.landed_events"


@pytest.fixture
def in_storage(lake, aws):
    use_site(lake, [Event(at("03-01 10:00"), "v")])
    lake.set(storage="s3://lake/team", ikyu__database="none", ikyu__masking_key="")
    return open_folder("s3://lake/team")


def test_no_key_is_generated_into_storage(lake, in_storage):
    assert "With storage, set ikyu.masking_key" in lake.fails("run", "ikyu")
    assert in_storage.read("masking.key") is in_storage.read("masking.seal") is None


@pytest.mark.slow
def test_a_key_in_storage_is_deleted_only_once_it_is_set_and_masks_as_before(lake, in_storage):
    lake.set(ikyu__masking_key=KEY)
    lake.land("ikyu.landed_events", "visitor_key")
    masked = lake.rows(VISITORS)
    in_storage.write("masking.key", KEY.encode())
    for given, cause in [
        ("", "s3://lake/team/masking.key"),
        ("some other masking key", "not the masking key"),
    ]:
        lake.set(home="second", ikyu__masking_key=given)
        said = lake.fails("run", "ikyu")
        assert cause in said and KEY not in said
        assert in_storage.read("masking.key") and lake.rows(VISITORS) == masked
    lake.set(ikyu__masking_key=KEY)
    lake.write("logs/later.log", Event(at("03-02 10:00"), "v").line())
    lake.land("ikyu.landed_events", "visitor_key")
    assert lake.one("select count(*) from ikyu.landed_events") == 2 and lake.rows(VISITORS) == masked
    assert in_storage.read("masking.key") is None
