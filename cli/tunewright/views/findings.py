"""What `tunewright check` prints. Piped, it says the same without colour."""

import re
from itertools import groupby

from rich.console import Console
from rich.text import Text

from tunewright.views.results import words
from tunewright.views.terminal import PlainConsole, printable
from tunewright_api.findings import (
    LabelCount,
    Lengths,
    Memory,
    Preview,
    PromptFindings,
    PromptLengths,
    Resources,
    SmokeFindings,
    SourceSummary,
    TrainingFindings,
)
from tunewright_api.status import shorten

_BAR = 40
_PART, _PROMPT = 3000, 4000
_PLACEHOLDERS = re.compile(r"(<[^<>\s]+>|\[[A-Z_]+\])\1{15,}")


def show_findings(title: str, findings: TrainingFindings | PromptFindings) -> None:
    console = PlainConsole()
    console.print(title, style="bold")
    if isinstance(findings, TrainingFindings):
        _training(console, findings)
    else:
        _inference(console, findings)
    if findings.warnings:
        console.print()
    console.show_warnings(findings.warnings)


def show_smoke_findings(title: str, findings: SmokeFindings, *, to_stderr: bool) -> None:
    console = PlainConsole(stderr=to_stderr)
    console.print(f"{title} passed the smoke test, which has no result", style="bold")
    console.print(f"  stages: {', '.join(map(words, findings.stages))}", style="dim")
    console.print("  For all the rows, the splits, the gates and memory: tunewright check")


def _training(console: Console, findings: TrainingFindings) -> None:
    for role, source in findings.sources.items():
        console.print(f"  {role}: {_source(source)}")

    if findings.preview:
        _heading(console, "First rows, with the supervised tokens between [[ and ]]")
    for role, rows in groupby(findings.preview, key=lambda row: row.source):
        for number, row in enumerate(rows, start=1):
            _preview(console, f"{number}{f' of {role}' if role else ''}", row)

    _lengths(console, findings.lengths)

    _heading(console, "Rows")
    counts = findings.data.replace(sources=None).to_json()
    for name, count in (counts | {"steps": findings.steps}).items():
        console.print(f"  {words(name):<19}{count:>13,}")
        for each in (findings.data.sources or []) if name == "trainRows" else []:
            console.print(f"{each.train_rows:>34,} from {each.uri}")
    if findings.data.scaled_images:
        console.print("  Pixel coordinates in answers are not scaled with their images.")
    if findings.labels:
        _labels(console, findings.labels)
    if findings.issues:
        _heading(console, "Rows that are dropped, changed or doubtful")
    for group in findings.issues:
        console.print(f"  {group.rows:,} {group.outcome}", style="yellow", end="")
        console.print(f", such as {group.first}: {group.reason}")

    for name, suite in (findings.suites or {}).items():
        _heading(console, f"Suite {name}: {suite.rows:,} row(s), with references between [[ and ]]")
        console.print(f"  {_source(suite.source)}")
        for number, row in enumerate(suite.preview, start=1):
            _preview(console, str(number), row)

    if search := findings.search:
        _heading(console, f"Search: {search.trials:,} trial(s)")
        console.print("  Steps and memory are those of the largest.")

    _resources(console, findings)
    images = ", with the images" * bool(findings.data.images)
    _heading(console, f"Checkpoints and exports{images}: up to {findings.output_size:.1f} GiB")
    if findings.quantized_size:
        console.print(f"  The quantized model has {findings.quantized_size:.3g} GiB of weights.")


def _inference(console: Console, findings: PromptFindings) -> None:
    kept = shorten(", ".join(f"{name} ({kind})" for name, kind in findings.columns.items()), 600)
    console.print(f"  prompt from: {', '.join(findings.prompt_columns)}\n  columns kept: {kept}")
    for whose, prompts in (("model", findings.preview), ("baseline", findings.baseline_preview)):
        if prompts:
            _heading(console, f"First prompts, as the {whose} sees them")
        for number, prompt in enumerate(prompts or (), start=1):
            console.print(f"  --- {number}", style="dim")
            console.print("  " + shorten(_counted(prompt.context), _PROMPT).replace("\n", "\n  "))
    _heading(console, f"Rows: {findings.rows.total:,}")
    if findings.lengths:
        console.print(f"  Tokens per prompt: {_spread(findings.lengths)}")
    if lossy := findings.rows.unspellable:
        console.print(f"  {lossy:,} have characters that become the unknown token", style="yellow")
    if findings.first_error:
        console.print(f"  {findings.rows.failed:,} will get an error", style="yellow", end="")
        console.print(f", such as {findings.first_error}")
    if isinstance(findings, Resources):
        _resources(console, findings)


def _heading(console: Console, text: str) -> None:
    console.print(f"\n{text}", style="bold")


def _source(source: SourceSummary) -> str:
    lines = [
        source.uri + (f" ({source.files} files)" if source.files > 1 else ""),
        f"format {source.format}, from {', '.join(source.columns)}",
    ]
    unread = {"columns": source.unused_columns, "files": source.skipped_files}
    lines += [f"{what} not used: {shorten(', '.join(n), 200)}" for what, n in unread.items() if n]
    return "\n    ".join(lines)


def _preview(console: Console, title: str, row: Preview) -> None:
    for what, answer in _answers(row).items():
        console.print(Text(f"  --- {title}{what}", "dim"))
        console.print(Text("  ") + Text("\n  ").join(_row(answer).split(allow_blank=True)))


def _answers(row: Preview) -> dict[str, Preview]:
    if row.rejected:
        return {", chosen": row, ", rejected": row.rejected}
    return {{None: "", True: ", labelled good", False: ", labelled bad"}[row.label]: row}


def _row(row: Preview) -> Text:
    text, sequence = Text(), 1
    for part in row.in_order():
        if part.sequence not in (None, sequence):
            sequence += 1
            text.append(f"\n--- sequence {sequence} of this row\n", "dim")
        shown = printable(shorten(_counted(part.text), _PART))
        text.append(
            f"[[{shown}]]" if part.supervised else shown, "green" if part.supervised else "dim"
        )
    return text


def _counted(text: str) -> str:
    """An image repeats one token hundreds of times."""
    return _PLACEHOLDERS.sub(lambda run: f"{run[1]}(x{len(run[0]) // len(run[1])})", text)


def _spread(lengths: Lengths | PromptLengths) -> str:
    return f"{lengths.shortest:,} to {lengths.longest:,}, median {lengths.median:,}"


def _lengths(console: Console, lengths: Lengths) -> None:
    _heading(console, f"Tokens per training row: {_spread(lengths)}")
    most = max(each.rows for each in lengths.histogram)
    for each in lengths.histogram:
        bar = "#" * -(-_BAR * each.rows // most)
        console.print(f"  up to {each.up_to:>7,} {each.rows:>10,} {bar}".rstrip())


def _labels(console: Console, labels: list[LabelCount]) -> None:
    splits = [name for name in ("train", "eval", "test") if any(getattr(c, name) for c in labels)]
    _heading(console, f"Rows of each of the {len(labels):,} labels")
    console.print("".join(f"{name:>11}" for name in splits), style="dim")
    for each in labels:
        counts = "".join(f"{getattr(each, name):>11,}" for name in splits)
        shown = each.label.replace("\n", "\\n")
        console.print(f"{counts}  {shown}", style=None if each.train else "yellow")


def _resources(console: Console, found: Resources) -> None:
    _memory(console, found.memory)
    on_gpu = found.memory.device == "cuda"
    heading = f"{'Peak by stage, in GiB':<21}{'per GPU':>13}" if on_gpu else "Peak by stage, in GiB"
    _heading(console, f"{heading}{'host memory':>13}{'local disk':>13}")
    for stage in found.stages:
        sizes = [stage.gpu_memory] * on_gpu + [stage.host_memory, stage.disk]
        console.print(f"  {stage.name:<19}" + "".join(f"{size:>13.1f}" for size in sizes))
    host = found.host_memory
    _verdict(console, host.fits, f"{host.available:g} GiB of host memory per worker")
    for advice in filter(None, (host.advice, found.disk.advice)):
        console.print(f"  {advice}")


def _verdict(console: Console, fits: bool, where: str) -> None:
    verdict, style = ("It fits", "green") if fits else ("It does not fit", "bold red")
    console.print(f"  {verdict} in {where}.", style=style)


def _memory(console: Console, memory: Memory) -> None:
    holder = "GPU" if memory.device == "cuda" else "CPU worker"
    about = "about" if memory.activations is not None else "more than"
    _heading(console, f"Memory per {holder} in {memory.precision}: {about} {memory.total:.1f} GiB")
    for name in ("weights", "optimizer", "activations", "runtime"):
        if (size := getattr(memory, name)) == 0 and name == "optimizer":
            continue
        console.print(f"  {name:<19}{'unknown' if size is None else f'{size:.1f} GiB':>13}")
    if memory.sampling is not None:
        console.print(f"  Sampling takes {memory.sampling:.1f} GiB in place of the activations.")
    if memory.offloaded:
        console.print(f"  Each process also keeps {memory.offloaded:.1f} GiB in host memory.")
    if memory.fits is not None:
        whose = "" if memory.device == "cuda" else ", which Ray leaves of compute.memory"
        _verdict(console, memory.fits, f"{memory.available:g} GiB{whose}")
    if memory.advice:
        console.print(f"  {memory.advice}")
