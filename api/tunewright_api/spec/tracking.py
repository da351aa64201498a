"""Where a job's settings and curves are sent, besides its run directory."""

from typing import Annotated

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import matches

ServerUri = Annotated[
    str,
    Field(max_length=1024),
    matches(
        "https?://[^/@ ]+(/[^ ]*)?",
        "write it as http://host:port or https://host; put credentials in pod.env, as "
        "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
    ),
]


class Mlflow(Section):
    tracking_uri: ServerUri
    """The URL of the MLflow tracking server."""
    experiment: Annotated[str, Field(min_length=1, max_length=256)] = "tunewright"
    """The MLflow experiment. It is created if it does not exist."""


class Tracking(Section):
    mlflow: Mlflow | None = None
    """Log parameters, metrics and the model URI to MLflow. An MLflow outage does not stop the
    job."""
