import csv
import json

import pytest

from tfppo.cli.report import main
from tfppo.report import Options
from tfppo.report.comparison import Comparison


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests of all else. Drawing takes far longer than the rest of a report."""
    monkeypatch.setattr("tfppo.report.style.render", lambda *_: b"png")


@pytest.fixture
def write_run(tmp_path):
    """Writes a run whose episodes take 10 steps and one second each.

    `progress` has columns, whose rows come every 100 steps, after 1, 4, 9, … seconds.
    """

    def write(name, returns, env="Env-v0", parent=None, settings=None, progress=None, **records):
        run = tmp_path / "runs" / (parent or env) / name
        run.mkdir(parents=True)
        header = json.dumps({"t_start": 1000.0, "env_id": env})
        rows = "".join(f"{r},10,{t}\n" for t, r in enumerate(returns, start=1))
        (run / "0.0.monitor.csv").write_text(f"#{header}\nr,l,t\n{rows}")
        if settings:
            flags = "".join(f"--{name}={value}\n" for name, value in settings.items())
            (run / "config.flags").write_text(f"# --comment={name}\n{flags}")
        if progress:
            lines = [["misc/total_timesteps", "misc/time_elapsed", *progress]]
            values = enumerate(zip(*progress.values(), strict=True), start=1)
            lines += [[100 * i, i * i, *row] for i, row in values]
            (run / "progress.csv").write_text("".join(f"{','.join(map(str, x))}\n" for x in lines))
        for stem, content in records.items():
            (run / f"{stem}.json").write_text(json.dumps(content))
        return run

    return write


@pytest.fixture
def compared(tmp_path):
    return lambda **options: Comparison([tmp_path], Options(**options))


@pytest.fixture
def report(tmp_path, blank_figures):
    """Runs the command, and returns a reader of the rows of its CSV files."""

    def run(*flags):
        assert main([str(tmp_path / "runs"), f"--out={tmp_path}", *flags]) == 0
        return lambda name: list(csv.reader((tmp_path / name).read_text("utf-8").splitlines()))

    return run
