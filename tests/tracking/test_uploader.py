import io
import json

import pytest

from tests.tracking.fakes import Notebook
from tests.tracking.stores import notebook_runs
from tfppo.logs.trackers.protocol import STEP, TrackedRun
from tfppo.logs.trackers.redaction import Secrets
from tfppo.logs.trackers.uploader import Uploader


class Script:
    """An inbox that gives one batch of requests at a time, and notes the pauses asked for."""

    def __init__(self, *batches):
        self.batches, self.pauses = list(batches), []

    def take(self, pause):
        self.pauses.append(pause)
        return self.batches.pop(0), not self.batches


class Flaky(Notebook):
    """Twice takes one row, and then loses its connection."""

    failures = 2

    def log_rows(self, rows):
        super().log_rows(rows[: 1 if self.failures else None])
        if self.failures:
            self.failures -= 1
            raise ConnectionError("reset")


def test_rows_arrive_once_each_after_failures_halfway(tmp_path):
    first, second = (
        {"time": 0, "rows": [{STEP: step, "eprewmean": 0} for step in steps]}
        for steps in ([1, 2, 3], [4])
    )
    inbox, replies = Script([first], [], [second], [{"outcome": "stopped"}]), io.StringIO()
    Uploader(Flaky(TrackedRun("id", tmp_path))).serve(inbox, replies)
    (run,) = notebook_runs()
    assert (run["steps"], run["outcome"]) == ([1, 2, 3, 4], "stopped")
    answers = [json.loads(line) for line in replies.getvalue().splitlines()]
    assert [(x["tried"], "error" in x) for x in answers] == [(1, 1), (1, 1), (2, 0), (3, 0)]
    assert inbox.pauses == [0, 4, 8, 2]


@pytest.mark.parametrize(
    ("setting", "shown"),
    [
        ('{"licence": "from-the-environment"}', '{"licence": "<hidden>"}'),
        (
            '{"api_key": "abc\\"def", "goal_key": "goal"}',
            '{"api_key": "<hidden>", "goal_key": "goal"}',
        ),
        ('{"url": "tcp://me:hunter2@sim:1"}', '{"url": "tcp://me:<hidden>@sim:1"}'),
        ('{"max_tokens": "4096", "parallel": "false"}', None),
        ("/home/someone/policy", None),
    ],
)
def test_secrets_are_hidden(setting, shown):
    environment = {"SIM_TOKEN": "from-the-environment", "USE_AUTH": "false", "PWD": "/home/someone"}
    secrets = Secrets([setting], environment)
    assert secrets.hide(setting) == (shown or setting)
    assert secrets.are_in(json.dumps({"env_kwargs": setting})) == bool(shown)
