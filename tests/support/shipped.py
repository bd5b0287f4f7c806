"""Copying a pipeline's model into a project, as a user would."""

from tests.support.workspace import ROOT

FILES = {
    f"{path.parent.name}.{path.stem}": path
    for package in ("stock_pipeline", "ikyu_etl")
    for path in sorted(ROOT.glob(f"{package}/models/*/*.sql"))
}


def copy_model(lake, name, old="", new="", to=None):
    text = FILES[name].read_text()
    assert old in text
    return lake.write(f"models/{(to or name).replace('.', '/')}.sql", text.replace(old, new))
