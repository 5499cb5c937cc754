"""Finds the secrets that a run's settings may hold, so that no tracker gets them."""

import json
import re
from collections.abc import Iterable, Mapping

_HIDDEN = "<hidden>"
_SECRET_WORD = r"api_?key|(?:access|secret|private)_?key|token|secret|passw(?:or)?d|credentials?"
_SECRET_VARIABLE = re.compile(rf"(?:{_SECRET_WORD}|_key|_pass|_auth)(?:_|$)", re.IGNORECASE)
_SECRET_IN_JSON = re.compile(
    rf'"[^"]*(?:{_SECRET_WORD}|authorization)": ?"((?:\\.|[^"\\]){{4,}})"', re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s@]{4,})@")
_SHORTEST_VARIABLE = 8  # A shorter value, such as "true", could be in any setting by chance.


class Secrets:
    """The values of environment variables and JSON keys that are named like secrets, and the
    passwords in URLs."""

    def __init__(self, settings: Iterable[str], environment: Mapping[str, str]) -> None:
        found = {
            value
            for name, value in environment.items()
            if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_VARIABLE
        }
        for text in settings:
            found.update(_SECRET_IN_JSON.findall(text), _PASSWORD_IN_URL.findall(text))
        for text in environment.values():
            found.update(_PASSWORD_IN_URL.findall(text))
        for _ in range(2):  # As JSON spells them, in a setting and in a file of settings.
            found |= {json.dumps(secret)[1:-1] for secret in found}
        self._longest_first = sorted(found, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, _HIDDEN)
        return text

    def are_in(self, text: str) -> bool:
        return any(secret in text for secret in self._longest_first)
