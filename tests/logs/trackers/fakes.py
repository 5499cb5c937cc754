"""Trackers for tests: one that keeps its runs in files, and ones that go wrong."""

import json
import os
import time
from pathlib import Path

ASKED = ("MLFLOW_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING")


class Notebook:
    """Keeps each run in `<id>.notebook`, in the working directory."""

    def __init__(self, run_id, directory):
        self.path = Path(f"{run_id}.notebook")
        self.location = str(self.path)

    def open(self):
        if Path("down").exists():
            raise ConnectionError(f"No route to {os.environ['MLFLOW_TRACKING_URI']}")
        empty = {"settings": {}, "steps": [], "returns": [], "export": [], "outcome": None}
        self.kept = json.loads(self.path.read_text()) if self.path.exists() else empty
        return max(self.kept["steps"], default=-1)

    def log_settings(self, settings):
        self.keep(settings=settings, variables={k: v for k, v in os.environ.items() if k in ASKED})

    def log_rows(self, rows):
        for row in rows:
            returns = [*self.kept["returns"], row["eprewmean"]]
            self.keep(steps=[*self.kept["steps"], row["misc/total_timesteps"]], returns=returns)

    def log_export(self, folders):
        self.keep(export=[path.name for folder in folders for path in folder.rglob("*")])

    def close(self, outcome):
        self.keep(outcome=outcome)

    def keep(self, **changes):
        self.kept |= changes
        self.path.write_text(json.dumps(self.kept))


class Hanging(Notebook):
    def open(self):
        Path("pid").write_text(str(os.getpid()))
        time.sleep(600)


class Crashing(Notebook):
    def open(self):
        os._exit(1)


class Broken(Notebook):
    def __init__(self, run_id, directory):
        raise ImportError("half installed")
