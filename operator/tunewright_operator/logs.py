"""One line for each record, tracebacks included if the lines are JSON."""

import logging

from pythonjsonlogger.json import JsonFormatter

from tunewright_operator.cache import Key


def configure(log_format: str) -> None:
    handler = logging.StreamHandler()
    if log_format == "json":
        renamed = {"levelname": "level", "name": "logger"}
        fields = ["levelname", "name", "message"]
        handler.setFormatter(JsonFormatter(fields, rename_fields=renamed, timestamp="time"))
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(name)s: %(message)s",
        handlers=[handler],
    )
    logging.captureWarnings(True)
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # a line for each event


def about(key: Key, **more: object) -> dict[str, object]:
    """The `extra` of a record, by which one resource's lines can be found."""
    return {"kind": key.kind, "namespace": key.namespace, "resource": key.name, **more}
