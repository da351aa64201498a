"""`python -m tunewright_operator`, set up through the environment."""

import asyncio
import logging
import os

from tunewright_operator.main import serve
from tunewright_operator.settings import Settings

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
for chatty in ("kopf.objects", "aiohttp.access"):  # a line for each event, and for each probe
    logging.getLogger(chatty).setLevel(logging.WARNING)

settings = Settings.model_validate_json(os.environ.get("TUNEWRIGHT_SETTINGS", "{}"))
asyncio.run(serve(settings, os.environ.get("TUNEWRIGHT_HEALTH_ENDPOINT")))
