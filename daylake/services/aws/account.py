"""Running work on AWS's services, and waiting until it has succeeded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from daylake.services.aws.appflow import FlowRun
from daylake.services.aws.catalog import GlueDatabase
from daylake.services.aws.client import connect_aws, explain_aws
from daylake.services.aws.crawlers import Crawl
from daylake.services.aws.jobs import GlueJob
from daylake.services.aws.statements import Statements
from daylake.services.pipes import run_with_pipes
from daylake.services.remote import Waiter

_SUPERSEDED = {"AllocatedCapacity", "MaxCapacity", "JobMode", "CodeGenConfigurationNodes"}
"""Glue refuses a capacity beside a number of workers, and a visual job's graph would replace the script."""


class Aws(Waiter):
    """Runs jobs in the AWS account of the environment, each with the deadline that the settings give."""

    def run_appflow(self, name: str, setting: str) -> str:
        """Run the on-demand AppFlow flow that this setting names, and return what it has delivered."""
        return self.run(FlowRun(name, setting)).message

    def run_job(self, name: str, arguments: Mapping[str, str], clean_up: Callable[[], None]) -> str:
        """Run a Glue job and return the run's link. `clean_up` is called if it is known to have ended."""
        job = GlueJob(name, arguments, self.say)
        try:
            return self.run(job).link
        finally:
            if job.has_ended:
                clean_up()

    def run_script(self, name: str, pipes: str | None, asset: str) -> Mapping[str, Any]:
        """Run a user's Glue job, and return its link with what it reports through the S3 prefix `pipes`."""
        job = GlueJob(name, {}, self.say)

        def run() -> Mapping[str, Any]:
            return {"Glue run": self.run(job).link}

        return dict(run_with_pipes("glue", pipes, asset, job.arguments, run)) if pipes else run()

    def run_crawler(self, name: str) -> str:
        """Run a Glue crawler, and return its link."""
        return self.run(Crawl(name)).link

    def run_sql(self, title: str, target: Mapping[str, str], sqls: Sequence[str], work: str) -> Statements:
        """Run statements in Redshift as one transaction.

        `target` has the Data API's arguments that say where to run them.
        """
        self.run(statements := Statements(title, target, sqls, work))
        return statements

    def open_database(self, name: str) -> GlueDatabase:
        """Return a database of the Glue catalog, which need not exist yet."""
        return GlueDatabase(name)

    def put_job(self, name: str, definition: Mapping[str, Any]) -> bool:
        """Create or update a Glue job, and return whether it is new. What is not given stays as it is."""
        glue = connect_aws("glue")
        with explain_aws(f"deploy the Glue job {name}"):
            try:
                job = glue.get_job(JobName=name)["Job"]
            except glue.exceptions.EntityNotFoundException:
                glue.create_job(Name=name, **definition)
                return True
            # Glue resets all that an update leaves out, such as the job's encryption and connections.
            fields = glue.meta.service_model.shape_for("JobUpdate").members.keys() - _SUPERSEDED
            kept = {field: job[field] for field in fields if field in job}
            arguments = job.get("DefaultArguments", {}) | definition.get("DefaultArguments", {})
            glue.update_job(JobName=name, JobUpdate={**kept, **definition, "DefaultArguments": arguments})
        return False
