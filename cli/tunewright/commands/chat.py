import sys
from pathlib import Path
from typing import Annotated

import typer

from tunewright.commands import options
from tunewright.errors import require_extra
from tunewright.sdk.cluster import Target


def chat(
    name: options.RunName,
    base: Annotated[
        bool, typer.Option("--base", help="Ask the model that the run started from.")
    ] = False,
    system: Annotated[str | None, typer.Option(help="Unset: that of training.")] = None,
    image: Annotated[
        list[Path] | None, typer.Option(help="A file to show with the first prompt. Repeatable.")
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, max=1 << 20, help="Unset: as scored, or else 512.")
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, max=100, help="0 is greedy. Unset: as scored, or else 0.")
    ] = None,
    unconstrained: Annotated[
        bool, typer.Option("--unconstrained", help="Without the scored choices, schema and stops.")
    ] = False,
    workdir: options.Workdir = options.WORKDIR,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Prompt a run's model, or URI@ALIAS, as it was trained and scored: by line, or from a pipe."""
    require_extra("trainer", "`chat`")
    from tunewright.sdk.runs import find_run
    from tunewright.sdk.stored import StoredRun
    from tunewright.sdk.versions import find_version

    version = find_version(name[0], workdir) if len(name) == 1 and "@" in name[0] else None
    if version and base:  # which only its run knows
        name, version = [version[0].records.read(version[1]).run_uri], None
    target = Target(namespace, context, kubeconfig)
    found = version or StoredRun.at(find_run(name, workdir, target).root)
    from tunewright.sdk.chat import open_chat, open_version
    from tunewright.views.conversation import answer_once, converse, read_image

    images = list(map(read_image, image or ()))
    given = {"maxNewTokens": max_new_tokens, "temperature": temperature}
    generation: dict[str, object] = {
        name: value for name, value in given.items() if value is not None
    }
    generation |= {"topK": None, "topP": None} if temperature == 0 else {}
    generation |= {"choices": None, "jsonSchema": None, "stop": []} if unconstrained else {}
    generation |= {"probabilities": False} if unconstrained or temperature else {}
    if isinstance(found, StoredRun):
        opened = open_chat(found, workdir, generation, system, base=base)
    else:
        opened = open_version(*found, workdir, generation, system)
    opened.attached = images
    converse(opened) if sys.stdin.isatty() else answer_once(opened)
