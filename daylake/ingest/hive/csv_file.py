"""The parser of the converter's CSV files. The same code runs on Spark's executors."""

from collections.abc import Iterable, Mapping, Sequence

from daylake.errors import BadFileError
from daylake.ingest.formats.contract import Batch, Input
from daylake.ingest.formats.headers import name_headings, to_snake_case
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.typed import read_folders, read_typed
from daylake.ingest.hive.columns import Declaration


def parse_csv(declaration: Declaration, spelling: Spelling, given: Input) -> Iterable[Batch]:
    """Return the file's rows under its own headings, with a column for each of its Hive-style folders."""
    if not (layout := given.layout or spelling.find_layout(given.path)):
        return ()
    # A heading takes the declared name that differs from it only in case, spaces or punctuation.
    declared = {to_snake_case(name): name for name in [*declaration.types, *declaration.keys]}
    own = layout.name_columns(_rename(layout.header, declared))
    folders = read_folders(given.name)
    more = {
        name: value
        for name, value in zip(_rename(list(folders), declared), folders.values(), strict=True)
        if name.lower() not in map(str.lower, own)
    }
    names = {name.lower(): name for name in [*own, *more]}
    setting = spelling.name("partition_keys")
    if missing := [key for key in declaration.keys if key not in names]:
        raise BadFileError(f"it has no column {', '.join(missing)}, which {setting} needs")
    if len(declaration.keys) == len(names):
        raise BadFileError(f"all its columns are partition keys; leave one out of {setting}")
    types = {names[name]: kind for name, kind in declaration.types.items() if name in names}
    return read_typed(given.path, layout, own, types, more, given.ends_table)


def _rename(header: Sequence[str], declared: Mapping[str, str]) -> list[str]:
    names = [declared.get(name) for name in name_headings(header, declared)]
    return [
        name if name and name != " ".join(heading.lower().split()) else heading
        for heading, name in zip(header, names, strict=True)
    ]
