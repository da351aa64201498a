"""The process in which users' code runs. It reads a line of JSON for a call, and answers with one.

Functions run on the main thread, where they may use signals, or on one event loop if they are
async. Each environment has a thread of its own, so that a slow tool holds up no other rollout.
"""

import asyncio
import inspect
import json
import math
import os
import random
import re
import select
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from numbers import Real
from queue import SimpleQueue
from types import ModuleType, SimpleNamespace
from typing import Any

Json = dict[str, Any]

_MODULES: dict[str, ModuleType] = {}
_ENVIRONMENTS: dict[str, Any] = {}
_SEEDING = threading.Lock()
_FOR_MAIN_THREAD = SimpleQueue[Callable[[], None]]()
_READS_MESSAGES = re.compile("string indices must be integers|'str' object has no attribute 'get'")


class _MisuseError(Exception):
    """Its text is the whole explanation."""


def load(file: str, source: str) -> list[str]:
    """Returns the names of the file's async functions."""
    name = f"scorer{len(_MODULES) or ''}"
    module = _MODULES[file] = sys.modules[name] = ModuleType(name)
    exec(compile(source.encode("latin-1"), file, "exec"), vars(module))
    return [name for name, each in vars(module).items() if inspect.iscoroutinefunction(each)]


def find(file: str, name: str) -> None:
    _defined(file, name)


def score(file: str, name: str, arguments: list[Any], may_be_none: bool) -> float | None:
    return _number(_awaited(_defined(file, name)(*arguments)), name, may_be_none)


def score_group(
    file: str, name: str, given: Json, as_messages: Json, environments: list[str]
) -> tuple[list[float | None], list[tuple[str, float]], dict[str, list[str]]]:
    """As TRL's GRPOTrainer calls a reward function. Also returns what that has logged."""
    function, size = _defined(file, name), len(given["completions"])
    metrics, extras = list[tuple[str, float]](), defaultdict[str, list[str]](list)

    def log_metric(name: str, value: Any) -> None:
        if not hasattr(value, "__float__"):
            raise _MisuseError(f"log_metric() got {value!r}, which is not a number")
        if math.isfinite(value):
            metrics.append((re.sub(r"\W+", "_", str(name)), float(value)))

    def log_extra(column: str, values: list[Any]) -> None:
        extras[str(column)] += map(str, values)

    given["trainer_state"] = SimpleNamespace(**given["trainer_state"])
    given |= {"log_metric": log_metric, "log_extra": log_extra}
    if environments:
        given["environments"] = [_ENVIRONMENTS[key] for key in environments]
    try:
        values = _with_columns(function, given, [None] * size)
    except (TypeError, AttributeError, IndexError):
        if not (as_messages and _reads_messages(function, given)):
            raise
        metrics.clear()
        extras.clear()
        values = _with_columns(function, given | as_messages, [None] * size)
    if not hasattr(values, "__iter__") or len(values := list(values)) != size:
        raise _MisuseError(f"{name}() returned {values!r}, and not a list of {size} rewards")
    return [_number(value, name, True) for value in values], metrics, extras


def required(file: str, name: str) -> list[str]:
    """The parameters without a default, of a function or of a class's reset."""
    found = _defined(file, name)
    return _required(found.reset)[1:] if name == "Environment" else _required(found)


def describe(file: str) -> Json:
    """The environment's tools, as transformers describes them to a chat template."""
    from transformers.utils.chat_template_utils import get_json_schema

    environment = _defined(file, "Environment")()
    if not hasattr(environment, "reset"):
        raise _MisuseError("its class Environment has no method reset")
    tools = [get_json_schema(tool) for tool in _tools(environment).values()]
    return {"tools": tools, "has_reward": hasattr(environment, "get_reward")}


def reset(file: str, key: str, row: Json, seed: int) -> str:
    with _SEEDING:  # so that a task that is drawn at random is the same on resume
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)
        environment = _ENVIRONMENTS[key] = _defined(file, "Environment")()
        observation = _with_columns(environment.reset, row, None)
    return "" if observation is None else _text(observation)


def call_tool(key: str, name: str, arguments: Json) -> tuple[str, bool]:
    """The result, and whether it is an error. Those are worded as in TRL."""
    try:
        if not (tool := _tools(_ENVIRONMENTS[key]).get(name)):
            raise ValueError(f"Tool {name} not found.")
        return _text(_called(tool, arguments)), False
    except (Exception, SystemExit) as error:
        return _text({"error": str(error)}), True


def get_reward(key: str) -> float | None:
    return _number(_called(_ENVIRONMENTS[key].get_reward, {}), "get_reward", True)


def forget(key: str) -> None:
    del _ENVIRONMENTS[key]


def _defined(file: str, name: str) -> Any:
    if not callable(found := vars(_MODULES[file]).get(name)):
        raise _MisuseError(f"it defines no {'class' if name.istitle() else 'function'} {name}")
    return found


def _tools(environment: Any) -> dict[str, Any]:
    methods = (name for name, _ in inspect.getmembers(type(environment), inspect.isfunction))
    public = (name for name in methods if name[0] != "_" and name not in ("reset", "get_reward"))
    return {name: getattr(environment, name) for name in public}


def _required(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, each in inspect.signature(function).parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        and each.default is each.empty
    ]


def _reads_messages(function: Callable[..., Any], given: Json) -> bool:
    """By how it fails on texts. An empty one would fail on its first index, whatever follows."""
    texts = [each or " " for each in given["completions"]]
    try:
        _with_columns(function, given | {"completions": texts}, [None] * len(texts))
    except Exception as error:
        return bool(_READS_MESSAGES.search(str(error)))
    return False


def _called(function: Callable[..., Any], arguments: Json) -> Any:
    """One that sets a signal's handler, as for a time limit, starts over on the main thread."""
    try:
        return _awaited(function(**arguments))
    except ValueError as error:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main or not re.search("main thread|threaded environment", str(error)):
            raise
    result = Future[Any]()

    def call() -> None:
        try:
            result.set_result(_awaited(function(**arguments)))
        except BaseException as error:
            result.set_exception(error)

    _FOR_MAIN_THREAD.put(call)
    return result.result()


def _with_columns(function: Callable[..., Any], given: Json, absent: object) -> Any:
    """In a table, a row has null for a column that only other rows have."""
    lacking = [name for name in _required(function) if name not in given]
    try:
        return _called(function, given | dict.fromkeys(lacking, absent))
    except Exception as error:
        if lacking:
            error.add_note(f"; the row has no column {' or '.join(lacking)}")
        raise


def _text(result: Any) -> str:
    if isinstance(result, list) and result:
        kinds = {part.get("type") if isinstance(part, dict) else None for part in result}
        if "image" in kinds:
            raise _MisuseError("an environment can return only text, and this is an image")
        result = "".join(part["text"] for part in result) if kinds == {"text"} else result
    return str(result).encode(errors="replace").decode()


def _number(score: Any, name: str, may_be_none: bool) -> float | None:
    if score is None and may_be_none:
        return None
    value = score.item() if getattr(score, "shape", None) == () else score  # NumPy's and torch's
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise _MisuseError(f"{name}() returned {score!r}, which is not a finite number")
    return float(value)


def _awaited(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result
    return asyncio.run_coroutine_threadsafe(result, _event_loop()).result()


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _explained(error: BaseException) -> str:
    if isinstance(error, _MisuseError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f" (line {frame.lineno})" for frame in frames if frame.filename in _MODULES]
    notes = getattr(error, "__notes__", ())
    return "".join([f"{type(error).__name__}: {error}", *lines[-1:], *notes])


def _end_with_the_job() -> None:
    """A process watches the job's pipe, since a thread would not run while a call holds the GIL."""
    if not os.fork():
        os.closerange(1, 3)
        (pipe := select.poll()).register(0, select.POLLHUP)
        pipe.poll()
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    _end_with_the_job()
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # so that users' code may print
    writing = threading.Lock()
    _event_loop()

    def answer(number: int, operation: str, arguments: list[Any]) -> None:
        try:
            reply = json.dumps([number, globals()[operation](*arguments), None])
        except BaseException as error:
            reply = json.dumps([number, None, _explained(error)])
        with writing:
            print(reply, file=replies, flush=True)

    def dispatch() -> None:
        threads = defaultdict[str, ThreadPoolExecutor](partial(ThreadPoolExecutor, 1))
        try:
            for number, thread, is_last, *call in map(json.loads, requests):
                run = threads[thread].submit if thread else _FOR_MAIN_THREAD.put
                run(partial(answer, number, *call))
                if is_last:
                    threads.pop(thread).shutdown(wait=False)
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=dispatch, daemon=True).start()
    while True:
        _FOR_MAIN_THREAD.get()()


if __name__ == "__main__":
    main()
