"""The JSON record of a benchmark, rewritten as each result comes."""

import json
import os
import platform
import re
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from tools.benchmark.peers import CHECKOUT
from tools.benchmark.tables import Row


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.hardware = _hardware()
        self._record: dict[str, Any] = {
            "arguments": sys.argv[1:],
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "commit": _commit(),
            "hardware": self.hardware,
            "tables": {},
            "failures": {},
            "samples": [],
        }
        path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def tables(self) -> dict[str, list[Row]]:
        return self._record["tables"]

    @property
    def failures(self) -> dict[str, str]:
        return self._record["failures"]

    def add_sample(self, label: str, arguments: dict[str, Any], sample: dict[str, Any]) -> None:
        self._record["samples"].append({"label": label, "arguments": arguments, **sample})
        self._write()

    def add_row(self, title: str, row: Row) -> None:
        self.tables.setdefault(title, []).append(row)
        self._write()

    def add_failure(self, name: str, message: str) -> None:
        self.failures[name] = message
        self._write()

    def _write(self) -> None:
        partial = self.path.with_name(f"{self.path.name}.partial")
        partial.write_text(json.dumps(self._record, indent=1) + "\n")
        partial.replace(self.path)


def _hardware() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9, 1),
        "system": platform.platform(),
    }


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            command, cwd=CHECKOUT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
