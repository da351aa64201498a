"""What the command shows of a BatchInference: its prompts before a run, and answers after it."""

from rich.table import Table
from rich.text import Text

from tunewright.display import plain_console, show_warnings
from tunewright.escaping import printable
from tunewright.resources_view import show_resources
from tunewright_api.findings import InferenceFindings
from tunewright_api.status import shorten
from tunewright_trainer.inference.output.preview import PredictionPreview

_PROMPT = 4000
_EXAMPLES = 3


def show_examples(examples: PredictionPreview, *, to_stderr: bool) -> None:
    rows = examples.rows[:_EXAMPLES]
    scored = any(row.reference for row in rows)
    table = Table(header_style="dim", show_lines=True, border_style="dim")
    for name in ("input", "prediction", *(["reference"] if scored else [])):
        table.add_column(name, overflow="fold")
    for row in rows:
        cells = [(row.prompt, ""), (row.error, "red") if row.error else (row.prediction, "green")]
        cells += [(row.reference, "")] if scored else []
        table.add_row(*(Text(printable(text or ""), style) for text, style in cells))
    plain_console(stderr=to_stderr).print(table, soft_wrap=False)


def show_findings(title: str, findings: InferenceFindings) -> None:
    console = plain_console(stderr=False)
    console.print(title, style="bold")
    kept = shorten(", ".join(f"{name} ({kind})" for name, kind in findings.columns.items()), 600)
    console.print(printable(f"  prompt from: {', '.join(findings.prompt_columns)}"))
    console.print(printable(f"  columns kept: {kept}"))
    if findings.preview:
        console.print("\nFirst prompts, as the model sees them", style="bold")
    for number, prompt in enumerate(findings.preview, start=1):
        console.print(f"  --- {number}", style="dim")
        console.print("  " + printable(shorten(prompt.context, _PROMPT)).replace("\n", "\n  "))
    console.print(f"\nRows: {findings.rows.total:,}", style="bold")
    if lengths := findings.lengths:
        spread = f"{lengths.shortest:,} to {lengths.longest:,}, median {lengths.median:,}"
        console.print(f"  Tokens per prompt: {spread}")
    if lossy := findings.rows.unspellable:
        console.print(f"  {lossy:,} have characters that become the unknown token", style="yellow")
    if findings.first_error:
        console.print(f"  {findings.rows.failed:,} will get an error", style="yellow", end="")
        console.print(printable(f", such as {findings.first_error}"))
    show_resources(console, findings)
    if findings.warnings:
        console.print()
    show_warnings(console, findings.warnings)
