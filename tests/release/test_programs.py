"""The Python programs in each release's docs still run."""

import json
from pathlib import Path

import pytest

from tests import programs

#: Those that train an agent by themselves. The others read what a command or the user made.
PROGRAMS = {
    code: f"{path.parent.name}/{name}"
    for path in sorted(Path(__file__).parent.glob("*/programs.json"))
    for name, code in json.loads(path.read_text()).items()
    if any(made in code for made in ("PPO(", "Collector(", "Buffer("))
}


@pytest.mark.parametrize("code", PROGRAMS, ids=PROGRAMS.get)
def test_a_program_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = programs.run(code, monkeypatch)
    assert all(row["loss/grad_norm"] > 0 for row in rows)
    assert rows or ".learn(" not in code
