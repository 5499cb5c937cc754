"""Runs one probe: `python -m tools.benchmark.probes MODULE.FUNCTION DIRECTORY JSON`."""

import importlib
import json
import sys
from pathlib import Path

from tools.benchmark.probes.versions import versions


def main(name: str, directory: str, arguments: str) -> None:
    module, function = name.split(".")
    probe = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    sample = probe(Path(directory, "run"), **json.loads(arguments))
    Path(directory, "sample.json").write_text(json.dumps(sample | {"versions": versions()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
