"""What the objectives have in common that learn from the model's own answers.

A prepared row is a prompt's tokens, and the row itself. An example is a prompt's rollouts.
"""

import json
from abc import abstractmethod
from typing import cast

from tunewright_api.spec.objective import Rollout as RolloutSettings
from tunewright_trainer.data.examples import Example, MaskedIds, TokenSequence
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import PromptConversation, Sample
from tunewright_trainer.data.image_file import has_images
from tunewright_trainer.data.rendering.renderer import RenderedRow, Renderer
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.output.turns import plain_cells
from tunewright_trainer.rollouts.rollout import Rollout
from tunewright_trainer.training.objectives.base import Objective

REFERENCE = "reference_logprobs"


class OnPolicyObjective(Objective):
    """A mean over the step's sampled tokens."""

    dropout = False  # answers are sampled without it
    rows_share_a_prompt = True
    needs_reference = False
    """Whether sequences get `REFERENCE`: the `forward_pass` of the starting model."""

    def __init__(self, rollout: RolloutSettings) -> None:
        self.rollout = rollout

    def encode(
        self, renderer: Renderer, samples: list[Sample]
    ) -> list[RenderedRow | UnusableRowError]:
        if renderer.format.encoder_decoder:
            message = f"{self.name} needs a causal model, and this is an encoder-decoder model."
            raise JobError("ModelUnsupported", f"{message} Choose another, or another objective.")
        if has_images(samples):
            message = f"{self.name} does not take rows with images. Use objective sft or dpo"
            raise JobError("DataInvalid", f"{message}, or list their column in data.ignoreColumns.")
        found, most = list[RenderedRow | UnusableRowError](), renderer.limits.length
        chats = cast(list[PromptConversation], samples)
        for chat, prompt in zip(chats, renderer.prompts(samples), strict=True):
            if isinstance(prompt, UnusableRowError):
                found.append(prompt)
            elif prompt.cut or len(prompt.ids) >= most:
                count = f"{'over ' * prompt.cut}{len(prompt.ids)}"
                reason = f"the prompt takes {count} tokens; maxLength is {most}"
                found.append(UnusableRowError(reason))
            else:
                row = [[chat.messages, chat.tools, chat.template_args], plain_cells(chat.cells)]
                ids = [MaskedIds(prompt.ids, bytes(len(prompt.ids)))]
                found.append(
                    RenderedRow(ids, False, "", prompt.omitted, False, {}, json.dumps(row))
                )
        return found

    @abstractmethod
    def example(self, group: list[Rollout]) -> Example:
        """Of one prompt's rollouts."""

    def stand_in(self, prepared: Example, tokens: int | None = None) -> Example:
        [prompt], count = prepared.sequences, tokens or self.rollout.max_new_tokens
        ids, supervised = prompt.input_ids, [*prompt.supervised, *[True] * count]
        answers = (
            [abs(ids[n % len(ids)] - sample) for n in range(count)]
            for sample in range(self.rollout.num_generations or 1)
        )
        return Example([TokenSequence(ids + answer, supervised) for answer in answers])

    def parts(self, example: Example) -> list[Example]:
        return [example._replace(sequences=[each]) for each in example.sequences]

    def normalizer(self, examples: list[Example]) -> int:
        return sum(example.supervised_tokens for example in examples)
