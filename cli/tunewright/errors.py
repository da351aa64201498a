"""What stops a command before or beside any job. It is shown without a traceback."""

from importlib.util import find_spec

_LIBRARIES = {
    "trainer": ("ray", "peft", "datasets", "filelock"),
    "report": ("matplotlib", "jinja2", "pyarrow"),
}


class UsageError(Exception):
    """Each argument is one problem."""


def require_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _LIBRARIES[extra])):
        raise UsageError(
            f"{purpose} needs more libraries: install tunewright[{extra}], from where you "
            f"installed this. In a clone, that is: pip install '.[{extra}]'"
        )
