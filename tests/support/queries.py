"""Random queries over two small dated tables. Every step has the columns `day`, `k` and `v`."""

from random import Random

UNITS = ["1 day", "3 days", "'2 days'", "1 week", "1 month", "36 hours"]
DATES = [
    "{0} + 2",
    "{0} - 1",
    "3 + {0}",
    "({0} + interval 1 month)::date",
    "({0} - interval 1 month)::date",
    "({0} - interval 1 week)::date",
    "({0} + interval 36 hours)::date",
    "date_trunc('week', {0})::date",
    "date_trunc('month', {0})::date",
    "date_trunc('quarter', {0})::date",
    "last_day({0})",
    "make_date(year({0}), month({0}), 1)",
    "coalesce({0}, date '2024-02-02')",
]
PARTITIONS = [
    "day",
    "k, day",
    "k",
    "day + 1",
    "date_trunc('week', day)",
    "k, date_trunc('month', day)",
    "extract(year from day), extract(month from day)",
    "year(day), date_part('month', day)",
    "strftime(day, '%Y-%m')",
    "month(day)",
    "year(day + 40), month(day)",
]
TIES = [
    "{a} = {b}",
    "{a} = {b}",
    "{b} = {a} - 1",
    "{b} between {a} - 3 and {a}",
    "{b} between {a} - interval 1 week and {a} + interval 1 day",
    "{b} > {a} and {b} < {a} + 4",
    "{a} >= {b} and {a} - 2 <= {b}",
    "{b} >= date_trunc('month', {a}) and {b} <= {a}",
    "{b} > {a} - interval 1 month and {b} < {a}",
    "date_trunc('month', {a}) = date_trunc('month', {b})",
    "date_trunc('week', {a}) = {b}",
    "date_diff('day', {b}, {a}) between 1 and 3",
    "{a} - {b} between -1 and 2",
    "{b} < {a}",
    "({a} = {b} or a.v = b.v)",
    "{b} not between {a} - 20 and {a} + 20",
    "not ({a} = {b}) and a.v = b.v",
]
RESHAPINGS = [
    "select day, k, v from {s} where v % 3 <> 0",
    "select {date} as day, k, v from {s}",
    "select {date} as day, k, sum(v) as v from {s} group by all",
    "select {date} as day, k, count(*) as v from {s} group by 1, 2 having sum(v) > 4",
    "select {date} as day, min(k) as k, max(v) as v from {s} group by day",
    "select distinct day, k, v % 2 as v from {s}",
    "select day, k, {window} as v from {s}",
    "select day, k, {window} as v from {s}",
    "select {date} as day, k, {window} as v from {s}",
    "select day, k, v from {s} qualify v * 2 >= {window}",
    "select {date} as day, k, v from {s} qualify v * 2 >= {window}",
    "select day, k, sum(v) over (w {frame}) as v from {s} window w as (partition by k order by day)",
    "select day, k, sum(v) over x as v from {s} window w as (partition by {partition}), x as (w order by v)",
    "select {date} as day, k, sum(sum(v)) over (partition by {date}) as v from {s} group by 1, 2",
    "select day, k, 100 // (v - 1) as v from {s} where v <> 1",
    "select day, k, 100 // (count(*) over (order by day {frame}) - 1) as v from {s}",
    "select day, k, if(count(*) over (order by day range 25 preceding) < 3 and day > '2024-01-10',"
    " error('too few'), v) as v from {s}",
    "select day, k, unnest([v, 1]) as v from {s}",
    "select day, k, v + i as v from {s}, range(2) r(i)",
    "select day + i::int as day, k, v from {s}, unnest([0, 9]) r(i)",
    "select * replace ({date} as day) from {s}",
    "select e as day, k, v from (select day, k, v, {date} as e from {s})",
    "select day, k, v from (select day, k, v, day + 5 as e from {s}) x(e, k, v, day)",
    "select day, k, v from (select day, k, v, day + 5 as e from {s} union select day, k, v, day from m.b)"
    " x(e, k, v, day)",
]
TRAPS = [
    "select day, k, v from {s} order by v, day, k limit 9",
    "select * from (((select day, k, v from {s})) order by v, day, k limit 9)",
    "select * from (((select day, k, v from {s}) order by v, day, k offset 5))",
    "(select day, k, v from {s}) order by all limit 9",
    "select max(day) as day, min(k) as k, sum(v) as v from {s}",
    "select min(day) as day, k, sum(v) as v from {s} group by k",
    "select day, k, sum(v) as v from {s} group by rollup (k, day)",
    "select day, k, sum(v) as v from {s} group by grouping sets ((k, day), (k))",
    "select distinct on (k) day, k, v from {s} order by k, v, day",
    "select day, k, v from {s} where v > (select avg(v) from m.a)",
    "select day, k, v from {s} where day in (select day + 7 from m.b)",
    "select day, k, dense_rank() over (order by day {frame}) as v from {s}",
    "select day, k, count(*) over (order by day rows 2 preceding) as v from {s}",
    "select day, k, v from {s} union all select d::date, 1, 1 from range(date '2024-06-01',"
    " date '2024-06-03', interval 1 day) r(d)",
    "select day, k, v from {s} union all by name select v, day + 1 as day, k from m.a",
    "select a.day, a.k, b.v from {s} a asof join (select day, max(v) as v from m.b group by 1) b"
    " on a.day > b.day",
]
PAIRINGS = [
    "select {day} as day, a.k, a.v + coalesce(b.v, 50) as v from {s} a {join} join {t} b on a.k = b.k and {tie}",
    "select {day} as day, a.k, a.v + coalesce(b.v, 50) as v from {s} a {join} join {t} b on a.k = b.k and {tie}",
    "select {day} as day, a.k, b.v from {s} a, {t} b where a.k = b.k and {tie}",
    "select day, k, a.v - b.v as v from {s} a {join} join {t} b using (day, k)",
    "select a.day, a.k, sum(b.v) as v from {s} a {join} join {t} b on {tie} group by all",
    "select a.day, a.k, sum(b.v) over (order by {day} {frame}) as v from {s} a {join} join {t} b on {tie}",
    "select a.day, a.k, c.v from {s} a {join} join {t} b on a.k = b.k and {tie}"
    " left join m.a c on c.day = b.day + 1",
    "select a.* from {s} a semi join {t} b on a.k = b.k and {tie}",
    "select a.* from {s} a anti join {t} b on a.k = b.k and {tie}",
    "select a.* from {s} a where exists (select 1 from {t} b where a.k = b.k and {tie})",
    "select a.* from {s} a where not exists (from {t} b where a.k = b.k and {tie})",
    "select a.* from {s} a where exists (from {t} a where a.v = 3 and a.day = a.day)",
    "select a.day, a.k, (select sum(b.v) from {t} b where {tie}) as v from {s} a",
    "select a.day, a.k, c.v from {s} a, lateral (select max(b.v) as v from {t} b where {tie}) c",
    "select a.day, a.k, c.v from {s} a, (select b.day, b.v from {t} b where b.k = a.k) c where c.day = a.day",
    "(select * from {s}) {operation} (select * from {t})",
    "select day, k, v from {s} {operation} select {date}, k, v from {t}",
]
TIMED = [
    "select day::date as day, k, v from {s}",
    "select date(day) as day, k, count(*) as v from {s} group by 1, 2",
    "select date_trunc('day', day) as day, k, sum(v) as v from {s} group by all",
    "select date_trunc('week', day) as day, k, v from {s}",
    "select day + interval 1 day as day, k, v from {s}",
    "select day::date + interval 1 day as day, k, v from {s}",
    "select timezone('UTC', day)::date as day, k, v from {s}",
    "select day, k, count(*) over (partition by day::date) as v from {s}",
    "select day, k, count(*) over (order by day::date {frame}) as v from {s}",
    "select a.day, a.k, b.v from {s} a join {t} b on a.day::date = b.day::date - 1",
    "select a.day, a.k, b.v from {s} a join {t} b on b.day > a.day and b.day::date < a.day::date + 2",
]
"""Steps for tables whose day is a timestamp."""
OPERATIONS = ["union", "union all", "except", "except all", "intersect"]


class QueryWriter:
    """Writes one query. None of them depends on the order in which rows arrive."""

    def __init__(self, seed, has_times=False):
        self.rng, self.steps, self.has_times = Random(seed), [], has_times

    def write(self):
        query = self._query(self.rng.choice([0, 1, 1, 2]))
        steps = ", ".join(f"s{number} as ({step})" for number, step in enumerate(self.steps))
        return f"with {steps} {query}" if steps else query

    def _query(self, depth):
        pick = self.rng.choice
        form = pick(self.rng.choices([RESHAPINGS, PAIRINGS, TRAPS, TIMED], [6, 4, 1, 8 * self.has_times])[0])
        frame, partition = self._frame(), pick(PARTITIONS)
        function = pick(["sum(v)", "count(*)", "max(v)", "sum(v) filter (where k = 1)"])
        order = pick(["day", "day", "day desc", "day + 2", "date_trunc('week', day)"])
        return form.format(
            s=self._source(depth),
            t=self._source(depth - 1) if "{t}" in form else "",
            date=pick(DATES).format("day"),
            day=pick(["a.day", "a.day", "b.day"]),
            tie=pick(TIES).format(a="a.day", b="b.day"),
            join=pick(["", "", "left", "left", "left", "right", "full"]),
            operation=pick(OPERATIONS),
            frame=frame,
            partition=partition,
            window=f"{function} over ({pick([f'partition by {partition}', f'order by {order} {frame}'])})",
        )

    def _frame(self):
        one, other = (f"interval {self.rng.choice(UNITS)}" for _ in range(2))
        return "range " + self.rng.choice(
            [
                f"{one} preceding",
                f"between {one} preceding and {other} following",
                f"between current row and {one} following exclude group",
                f"between {one} preceding and {other} preceding",
                f"between {one} following and {other} following",
                f"between unbounded preceding and {one} following",
                "between 2 preceding and current row",
            ]
        )

    def _source(self, depth):
        if depth <= 0:
            return self.rng.choice(["m.a", "m.b"])
        if self.steps and self.rng.random() < 0.3:
            return f"s{self.rng.randrange(len(self.steps))}"
        query, brackets = self._query(depth - 1), self.rng.choice([0, 0, 1, 1, 2, 3])
        if brackets:
            return "(" * brackets + query + ")" * brackets
        self.steps.append(query)
        return f"s{len(self.steps) - 1}"
