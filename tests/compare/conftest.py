import json

import pytest


@pytest.fixture
def write_run(tmp_path):
    """Writes a run whose episodes take 10 steps and one second each."""

    def write(name, returns, env="Env-v0", parent=None, settings=None):
        run = tmp_path / "runs" / (parent or env) / name
        run.mkdir(parents=True)
        header = json.dumps({"t_start": 1000.0, "env_id": env})
        rows = "".join(f"{r},10,{t}\n" for t, r in enumerate(returns, start=1))
        (run / "0.0.monitor.csv").write_text(f"#{header}\nr,l,t\n{rows}")
        if settings:
            flags = "".join(f"--{name}={value}\n" for name, value in settings.items())
            (run / "config.flags").write_text(f"# --comment={name}\n{flags}")
        return run

    return write
