"""Processes that a test has started, any of which may end between being listed and being read."""

from contextlib import suppress

import psutil


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # also a zombie
        return ""


def descendants(title="", of=None):
    """Those with `title` in their command line, of the process with that id or of this one."""
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(of).children(recursive=True)
        return [each for each in family if title in command_line(each)]
    return []


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(processes):
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            each.kill()
