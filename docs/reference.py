"""Prints docs/reference.md from the declarations. `make reference` runs it."""

from importlib import import_module

from daylake.project.loading import find_settings_model, load_project
from daylake.settings.listing import list_settings, render_toml
from daylake.tables.audits import list_audits


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |")


model = find_settings_model()
print("# Reference\n\nGenerated from the declarations by `make reference`.\n\n## Settings\n")
print("| Setting | Default | Meaning |\n|---|---|---|")
for name, default, _, meaning in list_settings(model):
    print_row(f"`{name}`", "" if default in (None, (), {}, "") else f"`{render_toml(default)}`", meaning)

print("\n## Tables\n\nThe asset key of `a.b` is `a/b`. Times are UTC instants.")
for table in load_project(sample=True).shipped_tables.values():
    print(f"\n### {table.name}\n\n{table.description}")
    if table.name != "glue.logs":
        print("\n| Column | Type | Meaning |\n|---|---|---|")
        for column in table.columns:
            personal = f" Personal, {column.personal}." if column.personal else ""
            print_row(f"`{column.name}`", column.type, column.description + personal)
    for number, audit in enumerate(list_audits(table) if table.day else ()):
        print(
            "\n" * (not number)
            + f"- `{audit.name}` ({'blocks' if audit.blocking else 'warns'}): {audit.description}"
        )
print("\n## Names for pipelines\n\n[Writing a pipeline](pipelines.md) shows how they fit together.\n")
print("| Package | Names |\n|---|---|")
for layer in (
    "",
    ".settings",
    ".tables",
    ".storage",
    ".engines",
    ".services",
    ".ingest",
    ".transform",
    ".fanout",
):
    print_row(
        f"`daylake{layer}`", ", ".join(f"`{name}`" for name in import_module(f"daylake{layer}").__all__)
    )
