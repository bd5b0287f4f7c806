"""One run of an on-demand AppFlow flow."""

from daylake.services.aws.client import AwsJob, list_pages
from daylake.services.remote import RefusedError, State


class FlowRun(AwsJob):
    """One run of the flow that a setting names."""

    def __init__(self, name: str, setting: str) -> None:
        super().__init__("appflow", f"the AppFlow flow {name}")
        self.name, self.setting = name, setting

    def start(self, token: str) -> str:
        """Start the flow, and return the id of its execution. A flow that is not on demand is refused."""
        trigger = self.client.describe_flow(flowName=self.name)["triggerConfig"]["triggerType"]
        # Starting any other kind would switch it on for good, and run nothing now.
        if trigger != "OnDemand":
            raise RefusedError(
                f"The AppFlow flow {self.name} is {trigger}, and {self.setting} needs OnDemand."
            )
        return str(self.client.start_flow(flowName=self.name, clientToken=token)["executionId"])

    def poll(self, run: str) -> State:
        """Return the state of the execution. One that is not listed yet counts as running."""
        ask = self.client.describe_flow_execution_records
        runs = list_pages(ask, "flowExecutions", "nextToken", flowName=self.name, maxResults=100)
        if not (found := next((one for one in runs if one["executionId"] == run), None)):
            return State("running", "not listed yet")
        label, result = found["executionStatus"], found.get("executionResult", {})
        if label == "Successful":
            return State("succeeded", label, f"{result.get('recordsProcessed', 0):,} records")
        message = result.get("errorInfo", {}).get("executionMessage", "")
        return State("running" if label in ("InProgress", "CancelStarted") else "failed", label, message)

    def stop(self, run: str) -> None:
        """Ask AppFlow to cancel the execution."""
        self.client.cancel_flow_executions(flowName=self.name, executionIds=[run])
