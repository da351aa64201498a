"""Rows of preference data, and the papers' losses, written plainly on the stock model."""

from dataclasses import replace
from functools import partial

import torch
from torch.nn.functional import logsigmoid

from support.image_training import plain_logprobs
from support.objective import TRANSPARENT, assert_as_stock
from support.training import CPU, local_run, start
from tunewright_api.spec.compute import Compute
from tunewright_trainer.models import pretrained
from tunewright_trainer.training.loop_builder import build_loop

SETTINGS = {
    "dpo": {"beta": 0.02, "sftWeight": 0.3},
    "orpo": {"beta": 0.4},
    "kto": {"beta": 0.02, "desirableWeight": 3.0, "undesirableWeight": 5.0},
}


def pairs(count):
    """Of uneven lengths, in the prompt and in both answers."""
    return [
        {
            "prompt": f"Add {n}" + " and one" * (n % 4),
            "chosen": "It is so" + "!" * (n % 3) + str(n),
            "rejected": "no " * (1 + 5 * n % 4) + str(n),
        }
        for n in range(count)
    ]


def thumbs(count):
    return [
        {
            "prompt": row["prompt"],
            "completion": row["chosen" if good else "rejected"],
            "label": good,
        }
        for n, row in enumerate(pairs(count))
        for good in [n % 5 in (0, 1, 3)]
    ]


def rows_for(objective, count):
    return (thumbs if objective == "kto" else pairs)(count)


def preference_run(folder, model, objective, rows=None, data=None, training=None, **sections):
    rows = rows_for(objective, 24) if rows is None else rows
    training = {"batchSize": 6, "logEverySteps": 1} | (training or {})
    data = {"evalRows": 6} if data is None else data
    return local_run(folder, model, rows, data, objective=objective, training=training, **sections)


def step_task(folder, model, objective, method="lora", rows=None, **compute):
    """With its rows as the loop reads them, for `applied`."""
    training = TRANSPARENT | {"method": method, "preference": SETTINGS[objective]}
    rows, data = rows or rows_for(objective, 8), {"evalFraction": 0}
    task = start(preference_run(folder, model, objective, rows, data, training, compute=compute))
    return task, examples_of(task)


def examples_of(task):
    return build_loop(replace(task, compute=Compute()), CPU, lambda _: None).batches.rows.examples()


def stock_model(task):
    config = pretrained.Pretrained.of(task.model_folder, "").config
    return pretrained.auto_class(config).from_pretrained(task.model_folder)


def logprob(model, sequences):
    """Of the supervised tokens, from one unpadded sequence at a time."""
    total = torch.zeros((), dtype=torch.float64)
    for sequence in sequences:
        ids, supervised, *_ = sequence
        if sequence.images:
            total = total + plain_logprobs(model.name_or_path, model, sequence).double().sum()
            continue
        ids, learnt = torch.tensor(ids), torch.tensor(supervised)
        if model.config.is_encoder_decoder:
            logits = model(input_ids=ids[~learnt][None], labels=ids[learnt][None]).logits[0]
        else:
            logits = model(input_ids=ids[None]).logits[0, :-1][learnt[1:]]
        total = total + logits.double().log_softmax(-1).gather(1, ids[learnt][:, None]).sum()
    return total


def _answers(example, extra=0):
    count = int(example.extras["chosen_sequences"])
    return example.sequences[:count], example.sequences[count : len(example.sequences) - extra]


def _of_pairs(model, examples):
    """The chosen answers' log-probabilities, the rejected ones', and the lengths of both."""
    both = list(zip(*map(_answers, examples), strict=True))
    return (
        *(torch.stack([logprob(model, answer) for answer in each]) for each in both),
        *(
            torch.tensor([sum(sum(s.supervised) for s in answer) for answer in each])
            for each in both
        ),
    )


def _margins(margin, chosen, rejected):
    return {
        "preferenceAccuracy": (margin > 0).double().mean(),
        "rewardMargin": margin.mean(),
        "chosenLogprob": chosen.mean(),
        "rejectedLogprob": rejected.mean(),
    }


def dpo(base, settings, model, examples):
    chosen, rejected, tokens, _ = _of_pairs(model, examples)
    with torch.no_grad():
        base_chosen, base_rejected, *_ = _of_pairs(base, examples)
    margin = settings.beta * (chosen - base_chosen) - settings.beta * (rejected - base_rejected)
    loss = -logsigmoid(margin).mean() - (settings.sft_weight or 0) * chosen.sum() / tokens.sum()
    return {"loss": loss, "baseChosenLogprob": base_chosen.mean()} | _margins(
        margin, chosen, rejected
    )


def orpo(base, settings, model, examples):
    chosen, rejected, tokens, other_tokens = _of_pairs(model, examples)
    p, q = (chosen / tokens).exp(), (rejected / other_tokens).exp()
    odds_ratio = (p / (1 - p)) / (q / (1 - q))
    loss = -chosen.sum() / tokens.sum() - settings.beta * logsigmoid(odds_ratio.log()).mean()
    return {"loss": loss} | _margins(settings.beta * (p / q).log(), chosen, rejected)


def kto(base, settings, model, examples):
    def gain(sequences):
        return logprob(model, sequences) - logprob(base, sequences).detach()

    kl = torch.stack([gain(each.sequences[-1:]) for each in examples]).mean().clamp(min=0).detach()
    good, bad = (
        list(filter(None, each)) for each in zip(*(_answers(e, 1) for e in examples), strict=True)
    )
    beta, up, down = settings.beta, settings.desirable_weight or 1, settings.undesirable_weight or 1
    losses = [up - up * torch.sigmoid(beta * (gain(each) - kl)) for each in good]
    losses += [down - down * torch.sigmoid(beta * (kl - gain(each))) for each in bad]

    def mean(function, answers):
        return torch.stack(list(map(function, answers))).mean()

    found = {"loss": torch.stack(losses).mean(), "kl": kl}
    if good:
        found["chosenLogprob"] = mean(partial(logprob, model), good)
        found["baseChosenLogprob"] = mean(partial(logprob, base), good)
    if bad:
        found["rejectedLogprob"] = mean(partial(logprob, model), bad)
    if good and bad:
        found["rewardMargin"] = beta * (mean(gain, good) - mean(gain, bad))
    return found


def assert_as_the_paper(task, steps):
    formula = {"dpo": dpo, "orpo": orpo, "kto": kto}[task.objective.name]
    assert_as_stock(
        task, steps, partial(formula, stock_model(task), task.training.preference), 1e-5
    )
