"""Every kind, by name."""

from tunewright_api.finetune import FINE_TUNE_JOB
from tunewright_api.inference import BATCH_INFERENCE
from tunewright_api.sweep import HYPER_SWEEP

KINDS = {kind.name: kind for kind in (FINE_TUNE_JOB, HYPER_SWEEP, BATCH_INFERENCE)}
