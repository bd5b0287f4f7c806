"""Changes of a ticker's price basis: a split is refused, and anything like one warns."""

from daylake.engines import DuckDBEngine
from stock_pipeline.tables import read_sql

SPLIT_FACTOR = 1.2


def judge_restatements(engine: DuckDBEngine) -> tuple[dict[str, str], list[str]]:
    """Return why each file that restates prices is refused, and the warnings."""
    refused, warnings = {}, []
    for file, ticker, first, factor in engine.fetch(read_sql("restated")):
        what = f"restates {ticker} from {first} by a factor of {factor:.3g}, but not its older prices"
        if 1 / SPLIT_FACTOR + 0.005 < factor < SPLIT_FACTOR - 0.005:
            warnings.append(f"{file} {what}.")
        else:
            refused[file] = (
                f"it {what}, as after a split; load the whole history, or first use "
                f"`daylake forget stocks --ticker {ticker}`"
            )
    return refused, warnings[:5]


def describe_jumps(engine: DuckDBEngine) -> list[str]:
    """Return a warning if any ticker that was just read has an open far from the one before."""
    if not (jumps := engine.fetch(read_sql("jumps"))):
        return []
    named = ", ".join(f"{ticker} on {day} ({factor:.3g}x)" for ticker, day, factor, _ in jumps)
    more = f" and {count - len(jumps):,} more" if (count := jumps[0][-1]) > len(jumps) else ""
    return [f"Opens jump as at a split: {named}{more}. They are kept."]
