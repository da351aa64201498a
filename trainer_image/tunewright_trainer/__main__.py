"""The entrypoint of every RayJob."""

import logging
import sys

from tunewright_api.run import RUN_FILE, Run
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.runtime.cluster import attached
from tunewright_trainer.runtime.reporting import ConfigMapReporter

logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", stream=sys.stdout)

run = Run.model_validate_json(RUN_FILE.read_bytes())
reporter = ConfigMapReporter(run)
drive(run, reporter, attached)
sys.exit(0 if reporter.report.succeeded else 1)
