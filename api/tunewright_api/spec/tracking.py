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
        "write it as http://host:port or https://host; a password goes into pod.env, as "
        "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD",
    ),
]


class Mlflow(Section):
    tracking_uri: ServerUri
    """The MLflow server."""
    experiment: Annotated[str, Field(min_length=1, max_length=256)] = "tunewright"
    """The experiment that gets the run. It is created if it is missing."""


class Tracking(Section):
    mlflow: Mlflow | None = None
    """Send the settings, the curves and the model's URI to MLflow. An outage stops nothing."""
