from tests.logs.trackers.fakes import Notebook
from tests.logs.trackers.stores import notebook_runs
from tfppo.logs.trackers.client import STEP, Client
from tfppo.logs.trackers.uploader import Uploader


class Flaky(Notebook):
    """Twice takes one row, and then loses its connection."""

    failures = 2

    def log_rows(self, rows):
        super().log_rows(rows[: 1 if self.failures else None])
        if self.failures:
            self.failures -= 1
            raise ConnectionError("reset")


def test_rows_arrive_once_each_after_failures_halfway(tmp_path):
    request = {
        "rows": [{STEP: step, "eprewmean": 0} for step in (1, 2, 3, 4)],
        "outcome": "stopped",
    }
    client = Client(f"{__name__}:Flaky", "id", tmp_path)
    answers = [client.answer(request) for _ in range(3)]
    assert answers == [{"error": "ConnectionError: reset"}] * 2 + [{"location": "id.notebook"}]
    (run,) = notebook_runs()
    assert (run["steps"], run["outcome"]) == ([1, 2, 3, 4], "stopped")


def test_a_run_that_goes_away_without_an_outcome_has_failed(tmp_path, monkeypatch):
    monkeypatch.setattr("tfppo.logs.trackers.uploader._EXIT_SECONDS", 600)
    uploader = Uploader("tests.logs.trackers.fakes:Notebook", "id", tmp_path)
    uploader.send({}, [{STEP: 1, "eprewmean": 0}])
    assert uploader.wait()
    uploader.close()
    assert [(run["steps"], run["outcome"]) for run in notebook_runs()] == [([1], "failed")]
