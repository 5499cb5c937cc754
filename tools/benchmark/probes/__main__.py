"""Runs one probe: `python -m tools.benchmark.probes MODULE.FUNCTION DIRECTORY JSON`."""

import importlib
import json
import sys
from pathlib import Path

from tools.benchmark.probes.versions import versions


def main(name: str, directory: str, arguments: str) -> None:
    module, function = name.split(".")
    given = json.loads(arguments)
    if source := given.pop("source", None):  # Another checkout of tfppo.
        sys.path.insert(0, source)
    probe = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    sample = probe(Path(directory, "run"), **given)
    Path(directory, "sample.json").write_text(json.dumps(sample | {"versions": versions()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
