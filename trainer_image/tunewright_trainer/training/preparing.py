"""Prepares a job's data: its token ids, the rows to score, and the hashes of its prompts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.status import bounded
from tunewright_api.sweep import SweepSpec
from tunewright_trainer.data import prompt_hashes
from tunewright_trainer.data.lineage import Lineage, picked_by_the_sweep
from tunewright_trainer.data.prepare import DataPreparation
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.data.rendering.images import ImageRenderer
from tunewright_trainer.data.split import Seeds
from tunewright_trainer.data.tokenizing.images import count_images
from tunewright_trainer.data.tokenizing.origins import TracedRows
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation import held_out
from tunewright_trainer.inference.output.turns import turn_of_message
from tunewright_trainer.metrics.scoring import MIN_RECALL
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.labels import count_labels
from tunewright_trainer.training.objectives import objective_for
from tunewright_trainer.training.schedule import Schedule


def write_data(
    run: Run,
    preparation: DataPreparation,
    folder: Path,
    lineage: Lineage,
    seeds: Seeds,
    start_ray: Callable[[], object] | None = None,
    *,
    begun: bool = False,
    look_at: Callable[[dict[str, TracedRows]], object] | None = None,
) -> PreparedData:
    spec = cast(FineTuneSpec, run.spec)
    objective, with_calls = (
        objective_for(spec),
        spec.scoring and "toolCalls" in spec.scoring.metrics,
    )
    keep_rows = partial(held_out.save_rows, with_calls=bool(with_calls), seed=seeds.split)
    sets = dict[str, TracedRows]()
    if preparation.prompts.max_pixels and isinstance(preparation.renderer, ImageRenderer):
        _ = preparation.renderer.processor  # the export needs it, also if no row has an image
    data = preparation.write(
        folder,
        objective.encode,
        seeds,
        start_ray,
        begun=begun,
        inherited=lineage.seen | picked_by_the_sweep(run),
        selects=partial(_eval_selects, run),
        keep_rows=keep_rows if spec.scoring or objective.row_kind.only_pairs else None,
        look_at=sets.update,
    )
    if data.prompts.has_images and spec.publish.mlflow:
        message = "MLflow would serve the model without its images. Remove publish.mlflow"
        raise JobError("SettingsInvalid", f"{message}, and publish to a uri, an image or the Hub.")
    if look_at:
        look_at(sets)
    data = data.replace(summary=data.summary.replace(**count_images(sets)))
    scoring = spec.evaluation
    is_by_label = scoring and MIN_RECALL in scoring.metrics and not scoring.generation.choices
    if data.prompts.head:
        data = data.replace(labels=data.prompts.head.labels)
    elif is_by_label and not objective.row_kind.labels:  # whose labels are ratings
        counts = count_labels(sets, preparation.readers) or ()
        turns = (turn_of_message({"role": "assistant", "content": each.label}) for each in counts)
        data = data.replace(labels=tuple({turn.text: None for turn in turns if turn.text}))
    own = objective.warnings(data.open(Location.local(folder)).train)
    of_lineage = lineage.warnings() if spec.evaluation else ()
    return data.replace(warnings=tuple(bounded([*data.warnings, *own, *of_lineage])))


def with_evidence(
    stored: PreparedData, fresh: PreparedData, source: Path, folder: Location
) -> PreparedData:
    """Adds to an earlier release's data what a gate needs, from a `fresh` preparation in `source`.
    The tokens stay, and so does everything if the two are split differently."""

    def split(data: PreparedData) -> object:
        return data.summary.train_rows, data.summary.test_rows, data.eval_digest

    if split(stored) != split(fresh):
        return stored
    names = {prompt_hashes.FILE_NAME, *map(held_out.file_name, ("eval", "test"))}
    added = {name: size for name, size in fresh.files.items() if name in names}
    for name in added:
        Location.local(source / name).copy_to(folder / name)
    data = stored.replace(files=stored.files | added, eval_selects=fresh.eval_selects)
    data.save(folder)
    return data


def _eval_selects(run: Run, train_rows: int) -> bool:
    """One evaluation picks nothing. A job with `fromSweep` is taken to share its sweep's rows."""
    spec = cast(FineTuneSpec, run.spec)
    if isinstance(spec, SweepSpec) or (run.upstream and run.upstream.training is not None):
        return True
    return Schedule(spec.training, train_rows).evaluations > 1
