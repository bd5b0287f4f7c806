"""daylake as a component of a `dg` project."""

import dagster as dg

from daylake.orchestration.definitions import load_definitions


class LakeComponent(dg.Component, dg.Model, dg.Resolvable):
    """A component that adds the pipelines that have a source, your models, and the resource `lake`."""

    config: str | None = None
    """The settings file, from this component's folder. Unset, it is found as the command finds it."""

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Return the definitions of the project that `config` names, or of the one that is found."""
        folder = context.path if context.path.is_dir() else context.path.parent
        return load_definitions(self.config and folder / self.config)
