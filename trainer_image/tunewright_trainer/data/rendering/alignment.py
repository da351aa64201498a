"""Finds what a model must write after a generation prompt, given the template's finished turn.

Mostly that is the rest of the text. But many prompts end with a reasoning block, open or closed,
that the finished turn has not.
"""

import re
from os.path import commonprefix

_REASONING_BLOCK = re.compile(
    r"(?:(?:<\|?(?P<name>[\w:]+)>[^<]*)?(?P<closed><(?(name)(?:/(?P=name)|(?P=name)\|)|/[\w:]+)>)"
    r"|<(?P<open>[\w:]+)>|<\|(?P<channel>\w+)>\w*)\s*\Z"
)
"""At the end of a generation prompt: `<think>`, `</think>` or both, by any name."""
_LONGEST_BLOCK = 100


def completion_of(context: str, written: str, answer: str, turn_end: str) -> str | None:
    """`written` is the conversation with the message `answer`, up to `turn_end`."""
    if written.startswith(context):
        return written[len(context) :]
    if (rest := _after(context, written)) is not None:
        return rest
    block = _REASONING_BLOCK.search(context, max(0, len(context) - _LONGEST_BLOCK))
    if not block or (rest := _after(context[: block.start()], written)) is None:
        return None
    if closed := block["closed"]:  # so the model has no room to reason
        return rest.partition(closed)[2].lstrip() if closed in rest else rest
    opener, closer = block[0].strip(), _closer(block)
    if closer in turn_end:  # it opens the turn, and no reasoning
        return None
    reasoning, _, rest = rest.partition(closer) if closer in rest else ("", "", rest)
    # Some templates strip reasoning from every turn, though their prompt asks for it.
    reasoning = reasoning.split(opener, 1)[-1] or answer.rpartition(closer)[0]
    return reasoning.lstrip().removeprefix(opener).lstrip() + closer + rest


def open_block(prompt: str) -> str | None:
    """The tag at the end of a prompt, if it could open the reasoning."""
    block = _REASONING_BLOCK.search(prompt, max(0, len(prompt) - _LONGEST_BLOCK))
    return block[0].strip() if block and not block["closed"] else None


def _closer(block: re.Match[str]) -> str:
    return f"</{block['open']}>" if block["open"] else f"<{block['channel']}|>"


def _after(start: str, text: str) -> str | None:
    """The two may differ in the white space at their border."""
    if not text.startswith(stem := start.rstrip()):
        return None
    rest = text[len(stem) :]
    return rest.removeprefix(commonprefix([start[len(stem) :], rest]))  # noqa: RUF071
