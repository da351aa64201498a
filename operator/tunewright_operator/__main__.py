"""`python -m tunewright_operator`, set up through the environment."""

import asyncio
import os
import sys

from tunewright_operator import logs
from tunewright_operator.main import serve
from tunewright_operator.settings import Settings

settings = Settings.model_validate_json(os.environ.get("TUNEWRIGHT_SETTINGS", "{}"))
logs.configure(settings.log_format)
endpoint, lease = os.environ.get("TUNEWRIGHT_HEALTH_ENDPOINT"), os.environ.get("TUNEWRIGHT_LEASE")
sys.exit(asyncio.run(serve(settings, endpoint, lease)))
