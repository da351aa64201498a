"""Every kind, by name."""

from tunewright_api.finetune import FINE_TUNE_JOB

KINDS = {kind.name: kind for kind in (FINE_TUNE_JOB,)}
