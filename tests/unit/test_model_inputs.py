"""What a sequence carries besides its tokens reaches the objective and the model."""

import pytest

from support.objective import ROWS, task_for
from support.training import CPU
from tunewright_trainer.data.examples import Example
from tunewright_trainer.training.graphs.step import GraphedStep
from tunewright_trainer.training.microbatches import MicrobatchRunner
from tunewright_trainer.training.objectives.sft import Sft
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies.ddp import Ddp


class EchoesItsTokens(Sft):
    """`matches` counts the targets that got their own token's value."""

    metrics = ("matches",)

    def compute(self, forward, half):
        _, _, targets, _, repeats = forward.inputs
        matches = (2 * half == (targets if repeats is None else targets[repeats])).sum().float()
        return {"loss": forward.cross_entropy(), "matches": matches}


@pytest.mark.parametrize("path", ["packed", "encoder-decoder", "fixed shape"])
def test_each_target_gets_the_value_of_its_own_token(tmp_path, models, path):
    model = models["t5" if path == "encoder-decoder" else "causal"]
    strategy = Ddp(task_for(tmp_path, model), ProcessGroup(CPU))
    rows = [row._replace(values={"half": [n / 2 for n in row.input_ids]}) for row in ROWS]
    examples = [Example([row, row]) for row in rows]
    if path == "fixed shape":
        step = GraphedStep(strategy, EchoesItsTokens(), "fp32", compiled=False)
        sums = step.backward(examples, 1, seed=0)
        assert sums[1] == sum(each.supervised_tokens for each in examples)
    else:
        runner = MicrobatchRunner(strategy, EchoesItsTokens(), 3, "fp32")
        assert runner.backward(examples, seed=(0,))["matches"] == 1
