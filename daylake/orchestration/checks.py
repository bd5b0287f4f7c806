"""A daily pipeline's asset checks, as one step that runs after its tables.

A refused file must fail the run only after the other files have reached the last table.
"""

import logging
from collections.abc import Iterator

import dagster as dg

from daylake.audits import Findings, list_audits
from daylake.daily import DailyPipeline
from daylake.days import describe
from daylake.orchestration.lake import Lake, explain_failures
from daylake.orchestration.metadata import asset_key
from daylake.tables import Audit, Table

SOURCE = "source_accepted"

log = logging.getLogger(__name__)


def define_checks(pipeline: DailyPipeline) -> dg.AssetChecksDefinition:
    loaded = [table for table in pipeline.built if any(not source.table.sql for source in table.inputs)]
    specs = [
        dg.AssetCheckSpec(audit.name, asset=asset_key(table), description=audit.description)
        for table in pipeline.built
        for audit in list_audits(table)
    ]
    specs += [
        dg.AssetCheckSpec(SOURCE, asset=asset_key(table), description="Nothing in the source was refused.")
        for table in loaded
    ]

    @dg.multi_asset_check(name=f"{pipeline.name}_checks", specs=specs, can_subset=True)
    def checks(
        context: dg.AssetCheckExecutionContext, lake: dg.ResourceParam[Lake]
    ) -> Iterator[dg.AssetCheckResult]:
        build, problems = lake.open(pipeline), list[str]()
        for table in pipeline.built:
            key = asset_key(table)
            names = {check.name for check in context.selected_asset_check_keys if check.asset_key == key}
            with explain_failures():
                for audit in list_audits(table):
                    if audit.name in names:
                        yield describe_findings(table, audit, build.audit(table, audit))
                for landing in build.intake.land([table], None) if SOURCE in names else ():
                    problems += landing.problems
                    yield dg.AssetCheckResult(
                        passed=not landing.problems,
                        asset_key=key,
                        check_name=SOURCE,
                        description="\n\n".join(landing.problems) or None,
                        metadata=landing.counts,
                    )
        if problems:
            raise dg.Failure("\n\n".join(problems), allow_retries=False)

    return checks


def describe_findings(table: Table, audit: Audit, found: Findings) -> dg.AssetCheckResult:
    rows = sum(found.values())
    if found:
        log.warning(f"Warning: {table.name} fails {audit.name} in {rows:,} rows, on {describe(found)}.")
    return dg.AssetCheckResult(
        passed=not found,
        asset_key=asset_key(table),
        check_name=audit.name,
        severity=dg.AssetCheckSeverity.ERROR if audit.blocking else dg.AssetCheckSeverity.WARN,
        metadata={"bad rows": rows, "bad days": describe(found, most=50) or "none"},
    )
