"""What Spark needs to reach object storage: Hadoop's connector, and the endpoint and credentials."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

_CONNECTORS = {"s3": "hadoop-aws", "abfss": "hadoop-azure", "gs": "hadoop-gcp"}
_OWN_JARS = ("spark.jars", "spark.jars.packages", "spark.driver.extraClassPath")
_GCLOUD_LOGIN = Path("~/.config/gcloud/application_default_credentials.json")


def choose_connector(url: str, config: Mapping[str, str]) -> dict[str, str]:
    """Return the Spark setting that fetches the storage's connector, in the version of Spark's own Hadoop.

    The result is empty if no connector is needed, if it is installed, or if the user says where jars come
    from.
    """
    import pyspark

    jars, name = (
        Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent, "jars"),
        _CONNECTORS.get(urlsplit(url).scheme),
    )
    hadoop = next(jars.glob("hadoop-client-api-*.jar"), None)
    if not name or not hadoop or any(jars.glob(f"{name}-*")) or config.keys() & _OWN_JARS:
        return {}
    return {"spark.jars.packages": f"org.apache.hadoop:{name}:{hadoop.stem.rpartition('-')[2]}"}


def describe_access(url: str, config: Mapping[str, str]) -> dict[str, str]:
    """Return the settings, such as credentials, with which a running session reaches the storage.

    They are not given when the session starts, since they would then show on the JVM's command line. Spark
    hides the values of names with `secret`, `token` or `access.key` in them.
    """
    scheme, host = urlsplit(url).scheme, urlsplit(url).netloc
    found = _describe_s3(url, config) if scheme == "s3" else {}
    if scheme == "abfss" and (client := os.environ.get("AZURE_CLIENT_SECRET")):
        tenant, account = os.environ.get("AZURE_TENANT_ID"), host.partition("@")[2]
        settings = {
            "auth.type": "OAuth",
            "oauth.provider.type": "org.apache.hadoop.fs.azurebfs.oauth2.ClientCredsTokenProvider",
            "oauth2.client.endpoint": f"https://login.microsoftonline.com/{tenant}/oauth2/token",
            "oauth2.client.id": os.environ.get("AZURE_CLIENT_ID", ""),
            "oauth2.client.secret": client,
        }
        found = {f"fs.azure.account.{name}.{account}": value for name, value in settings.items()}
    elif scheme == "abfss" and (key := os.environ.get("AZURE_STORAGE_ACCOUNT_KEY")):
        found = {f"fs.azure.account.key.{host.partition('@')[2]}": key}
    elif scheme == "gs" and (
        os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or _GCLOUD_LOGIN.expanduser().exists()
    ):
        # By default the connector tries only the service account of a Compute Engine machine.
        found = {"fs.gs.auth.type": "APPLICATION_DEFAULT"}
    return {name: value for name, value in found.items() if f"spark.hadoop.{name}" not in config}


def _describe_s3(url: str, config: Mapping[str, str]) -> dict[str, str]:
    from daylake.storage import s3

    found = {"endpoint.region": s3.find_region(url), "directory.marker.retention": "keep"}
    if endpoint := s3.find_endpoint():
        found |= {"endpoint": endpoint, "path.style.access": "true"}
    if "spark.hadoop.fs.s3a.aws.credentials.provider" not in config:
        keys = s3.find_credentials()
        found |= {"access.key": keys["access_key_id"], "secret.key": keys["secret_access_key"]}
        found |= {"session.token": keys["token"]} if keys["token"] else {}
    return {f"fs.s3a.{name}": value for name, value in found.items()}


def describe_environment(url: str, config: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables with which Python on an executor reaches the same storage."""
    if url.startswith("abfss:"):
        return {name: value for name, value in os.environ.items() if name.startswith("AZURE_")}
    if not url.startswith("s3:"):
        return {}
    names = {
        "endpoint.region": "DEFAULT_REGION",
        "endpoint": "ENDPOINT_URL",
        "access.key": "ACCESS_KEY_ID",
        "secret.key": "SECRET_ACCESS_KEY",
        "session.token": "SESSION_TOKEN",
    }
    found = _describe_s3(url, config)
    return {f"AWS_{name}": found[f"fs.s3a.{key}"] for key, name in names.items() if f"fs.s3a.{key}" in found}
