"""Keeps credentials out of messages. An HTTP client's error may quote a header or a signed URL."""

import os
import re

_SECRET_VARIABLE = re.compile("TOKEN|PASSWORD|SECRET|_KEY$|CONNECTION_STRING")
_IN_A_REQUEST = re.compile(
    r"(?<=Bearer )[^\s'\"]{8,}|(?<=Basic )[\w+/=]{16,}|(?<=\?)\S+=[^\s'\")]*"
)
_SHORTEST = 6
"""Shorter values are such as `true`, and hiding them would garble the message."""


def redacted(text: str) -> str:
    values = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    for secret in sorted((word for value in values for word in value.split()), key=len)[::-1]:
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return _IN_A_REQUEST.sub("***", text)
