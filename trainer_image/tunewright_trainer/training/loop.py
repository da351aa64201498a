"""The training loop. Every rank runs it, and rank 0 does the writing."""

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
from transformers import get_scheduler

from tunewright_trainer.data.tokens import Example
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.base_model import build
from tunewright_trainer.training.checkpoints import Best, Checkpoints, State
from tunewright_trainer.training.ddp import Ddp
from tunewright_trainer.training.journal import Emit, Journal
from tunewright_trainer.training.methods import method_of
from tunewright_trainer.training.passes import Passes
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import Task

_OPTIMIZER_FILE = "optimizer.pt"


class Loop:
    def __init__(self, task: Task, device: torch.device, emit: Emit) -> None:
        self.settings = settings = task.training
        self.train_rows, self.eval_rows, self.test_rows = task.data.open(task.directory / "data")
        self.schedule = Schedule(settings, len(self.train_rows))
        self.checkpoints = Checkpoints(task.directory)

        self.method = method_of(settings)
        self.model = build(task, device)
        self.ddp = Ddp(self.model)
        self.passes = Passes(self.model, self.ddp, task.compute.micro_batch_size, task.precision)
        self.optimizer = torch.optim.AdamW(
            _decay_groups(self.ddp.weights),
            lr=settings.peak_learning_rate,
            betas=(settings.adam.beta1, settings.adam.beta2),
            eps=settings.adam.epsilon,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.scheduler = get_scheduler(
            "constant_with_warmup" if settings.scheduler == "constant" else settings.scheduler,
            self.optimizer,
            num_warmup_steps=settings.warmup_steps,
            num_training_steps=self.schedule.steps,
        )
        self.state = self._restore(task.resume_from) if task.resume_from else State()
        metrics_file = task.directory / "metrics.jsonl" if self.ddp.rank == 0 else None
        self.journal = Journal(metrics_file, emit, self.state, self.schedule.steps)

    def run(self) -> None:
        """Afterwards the model holds the best weights, or with no eval rows the last."""
        self.journal.show("Training", self.state)
        if self.eval_rows and self.state.base_eval_loss is None:
            self.state = self.state.but(base_eval_loss=self._evaluate())
            self.journal.show("Training", self.state)

        saved_at = time.monotonic()
        for step, positions in self.schedule.batches(after=self.state.step):
            self._step(step, self.train_rows.select(positions).examples())

            improved = False
            if self.eval_rows and self.schedule.evaluates_at(step):
                loss, best = self._evaluate(), self.state.best
                if improved := best is None or loss < best.eval_loss:
                    name = self.checkpoints.name_for(step)
                    self.state = self.state.but(
                        best=Best(step=step, eval_loss=loss, checkpoint=name)
                    )

            overdue = time.monotonic() - saved_at >= self.settings.checkpoint_every_seconds
            if self.ddp.rank == 0 and (improved or overdue or self.schedule.checkpoints_at(step)):
                self._save()
                saved_at = time.monotonic()
            else:
                self.journal.show("Training", self.state)

        if self.ddp.rank == 0 and self.state.best and self.state.best.step != self.state.step:
            with self.checkpoints.reading(self.state.best.checkpoint) as (folder, _):
                self.method.load(self.model, folder)
        if self.test_rows:
            self.ddp.follow_rank_0()
            loss = self.passes.evaluate(self.test_rows)
            _ensure_finite(self.state.step, loss)
            self.state = self.state.but(test_loss=loss)

    def _step(self, step: int, rows: list[Example]) -> None:
        began, rate = time.monotonic(), float(self.scheduler.get_last_lr()[0])
        loss = self.passes.backward(rows, seed=(self.settings.seed, step))
        norm = self.ddp.gradient.norm().item()
        _ensure_finite(step, loss, norm)
        if 0 < self.settings.max_grad_norm < norm:
            self.ddp.gradient.mul_(self.settings.max_grad_norm / norm)
        self.optimizer.step()
        self.scheduler.step()

        self.state = self.state.but(
            step=step,
            train_loss=loss,
            tokens=self.state.tokens + sum(row.length for row in rows),
            seconds=self.state.seconds + time.monotonic() - began,
        )
        if self.schedule.logs_at(step):
            self.journal.record(step, trainLoss=loss, learningRate=rate, gradNorm=norm)

    def _evaluate(self) -> float:
        loss = self.passes.evaluate(self.eval_rows)
        _ensure_finite(self.state.step, loss)
        self.journal.record(self.state.step, evalLoss=loss)
        return loss

    def _save(self) -> None:
        with self.checkpoints.writing(self.state) as folder:
            self.method.save(self.model, folder)
            parts = {
                "optimizer": self.optimizer.state_dict(),
                "scheduler": self.scheduler.state_dict(),
            }
            torch.save(parts, folder / _OPTIMIZER_FILE)
            self.journal.flush()
        name = self.checkpoints.name_for(self.state.step)
        self.journal.show("Training", self.state, self.checkpoints.location(name))

    def _restore(self, name: str) -> State:
        with self.checkpoints.reading(name) as (folder, state):
            self.method.load(self.model, folder)
            parts = torch.load(folder / _OPTIMIZER_FILE, map_location="cpu", weights_only=True)
        self.optimizer.load_state_dict(parts["optimizer"])
        self.scheduler.load_state_dict(parts["scheduler"])
        return state


def _decay_groups(weights: Sequence[torch.Tensor]) -> list[dict[str, Any]]:
    matrices, vectors = ([w for w in weights if (w.ndim > 1) is wide] for wide in (True, False))
    return [{"params": matrices}, *([{"params": vectors, "weight_decay": 0}] if vectors else [])]


def _ensure_finite(step: int, *values: float) -> None:
    if not all(map(math.isfinite, values)):
        message = f"The loss or its gradient is not finite at step {step}."
        raise JobError("Diverged", f"{message} Start a run with a lower training.learningRate.")
