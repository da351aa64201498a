"""A task that a tiny model learns in a few steps, and a scored job without Ray."""

from support.inference import work
from support.training import start, train
from tunewright_trainer.jobs import inference
from tunewright_trainer.jobs.evaluation import train_and_score
from tunewright_trainer.runtime.reporting import Reporter

LEARNING = {"method": "full", "maxSteps": 24, "learningRate": 0.01, "batchSize": 8}
BRIEFLY = {"maxNewTokens": 6}


def labelled(count):
    return [
        {"prompt": f"{n} {('one', 'two')[n % 2]}", "completion": ("yes", "no")[n % 2]}
        for n in range(count)
    ]


def trained_and_scored(run, monkeypatch, answering=lambda plan: list(work(plan)), train=train):
    """The driver's results. Its workers' parts run in this process."""

    def generate(_, plan, tracker):
        answering(plan)
        tracker.refresh("Generating")

    def fit():
        reporter.update(**train(task)[0].known())
        return "fp32"

    monkeypatch.setattr(inference, "_generate", generate)
    task, reporter = start(run), Reporter(run, lambda report: None)
    train_and_score(run, task, reporter, lambda: None, fit)
    return reporter.results
