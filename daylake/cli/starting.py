"""The command that starts a project."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

from daylake.errors import DaylakeError

STARTER = Path(__file__).with_name("starter")


def init() -> None:
    """Start a project in this folder, with settings, a data file, a source, a model and a test."""
    from daylake.settings.loading import FILE_NAME
    from daylake.storage.home import write_atomically

    if Path(FILE_NAME).exists():
        raise DaylakeError(f"{FILE_NAME} exists already. Move it away to get a fresh one.")
    examples = {
        Path(str(path.relative_to(STARTER)).removesuffix(".txt")): path
        for path in sorted(STARTER.glob("*/**/*.*"))
    }
    is_new = not Path("models").exists() and not any(path.exists() for path in examples)
    # The example's days are the last three, so that its partitions end where its data does.
    days = {f"ago{count}": datetime.now(UTC).date() - timedelta(count) for count in (1, 2, 3)}
    for path, template in examples.items() if is_new else ():
        write_atomically(path, Template(template.read_text()).substitute(days).encode())
    # It will hold passwords.
    write_atomically(Path(FILE_NAME), (STARTER / "settings.toml").read_bytes(), mode=0o600)
    print(*(f"Wrote {path}" for path in [FILE_NAME, *(examples if is_new else ())]), sep="\n")
    print("Build the tables with `daylake run`, or open the UI with `daylake dev`.")
