"""The entrypoint of every RayJob."""

import logging
import sys

from tunewright_api.run import RUN_FILE, Run
from tunewright_trainer.cluster import attached
from tunewright_trainer.driver import drive
from tunewright_trainer.mailbox import Mailbox
from tunewright_trainer.reporting import Reporter

logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", stream=sys.stdout)

run = Run.model_validate_json(RUN_FILE.read_bytes())
mailbox = Mailbox(run)
reporter = Reporter(run, mailbox.send, mailbox.last_sequence())
drive(run, reporter, attached)
sys.exit(0 if reporter.report.succeeded else 1)
