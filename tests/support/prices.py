"""Price files, and the right gold table worked out in plain Python."""

import csv

HEADER = "date,open,volume\n"
JANUARY = HEADER + "2021-01-04,10.5,100\n2021-01-05,12.25,200\n2021-01-06,11,300\n"
FEBRUARY = "2021-02-01,9,400\n2021-02-02,8,500\n"
GOLD = "select ticker, date, open, volume from stocks.gold order by all"
SILVER = "select ticker, date, open, volume from stocks.silver order by all"
ASSETS = ["stocks.bronze", "stocks.silver", "stocks.gold"]


def highest_opens(rows):
    highest = {}
    for ticker, day, price, _ in rows:
        highest[ticker, day[:7]] = max(price, highest.get((ticker, day[:7]), price))
    return sorted(row for row in rows if row[2] == highest[row[0], row[1][:7]])


def read_clean(folder):
    rows = [row for path in folder.iterdir() for row in csv.DictReader(path.read_text().splitlines())]
    return [(row["Name"], row["date"], float(row["open"]), int(row["volume"])) for row in rows if row["open"]]
