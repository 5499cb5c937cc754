"""Logs, checkpoints and resuming, in this process."""

import errno
import functools
import json
import os
import resource
import shutil
import signal

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfppo
from tests.playground import (
    STEPS,
    Interfering,
    Walk,
    bare,
    column,
    files,
    rows,
    weights,
)
from tfppo.checkpoint import store
from tfppo.storage import archive
from tfppo.storage.files import append
from tools.kill_runs import differences

pytestmark = pytest.mark.usefixtures("empty_exports")
BASELINES = {"eplenmean", "eprewmean", "fps", "loss/approxkl", "loss/clipfrac", "loss/value_loss"}
BASELINES |= {"loss/policy_entropy", "loss/policy_loss", "misc/explained_variance", "misc/nupdates"}
BASELINES |= {"misc/serial_timesteps", "misc/time_elapsed", "misc/total_timesteps"}


class Crash(Exception):
    pass


def crash_at(update):
    def callback(agent, statistics):
        if agent.updates == update:
            raise Crash

    return callback


def train(run, updates=4, env=Walk, callbacks=(), base=bare, **settings):
    config = base(log_path=run, num_timesteps=updates * STEPS, **settings)
    return tfppo.PPO(env, config, callbacks=callbacks).learn()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def finished(run):
    return json.loads((run / "metadata.json").read_text())["finished"]


def test_every_format_tells_the_same_story(tmp_path, capsys):
    formats = "stdout,log,csv,json,tensorboard"
    train(tmp_path, 5, log_interval=2, log_format=formats, info_keys="success", reward_scale=9)
    assert rows(tmp_path / "progress.csv")[0].keys() >= BASELINES
    steps = [STEPS * update for update in (1, 2, 4, 5)]
    assert column(tmp_path, "misc/total_timesteps") == steps
    assert column(tmp_path, "misc/serial_timesteps") == [12, 24, 48, 60]
    assert column(tmp_path, "eprewmean") == [7] * 4
    assert column(tmp_path, "info/success") == [0.5] * 4
    lines = (tmp_path / "progress.json").read_text().splitlines()
    assert [json.loads(line)["misc/total_timesteps"] for line in lines] == steps
    events = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("eprewmean")
    assert [(event.step, event.value) for event in events] == [(step, 7) for step in steps]
    assert (tmp_path / "log.txt").read_text() == capsys.readouterr().out != ""

    for env in range(2):
        monitor = tmp_path / f"0.{env}.monitor.csv"
        assert json.loads(monitor.read_text().splitlines()[0][1:])["env_id"] == "Walk"
        episodes = rows(monitor)
        assert [(e["r"], e["l"], e["success"]) for e in episodes] == [("7.0", "7", "0.5")] * 8
        assert (np.diff([0, *(float(episode["t"]) for episode in episodes)]) > 0).all()


def test_a_column_that_comes_late_keeps_the_table_square(tmp_path):
    def late(agent, statistics):
        if agent.updates == 2:
            statistics["=mine, too"] = np.float32(1.5)

    train(tmp_path, 3, callbacks=late, log_format="csv,json")
    assert [row["'=mine, too"] for row in rows(tmp_path / "progress.csv")] == ["", "1.5", ""]


def test_the_last_few_and_the_best_checkpoints_stay(tmp_path):
    def score(agent, statistics):
        statistics["eval_eprewmean"] = -abs(agent.updates - 2)

    train(tmp_path, 5, callbacks=score, save_interval=1, keep_checkpoints=2)
    assert names(tmp_path / "checkpoints") == ["00000004.ckpt", "00000005.ckpt", "best.ckpt"]
    assert tfppo.PPO.load(tmp_path / "checkpoints" / "best.ckpt").updates == 2


def test_checkpoints_also_come_by_the_clock(tmp_path):
    train(tmp_path, 2, save_seconds=1e-9)
    assert names(tmp_path / "checkpoints") == ["00000001.ckpt", "00000002.ckpt"]


@pytest.fixture
def whole(tmp_path):
    train(tmp_path / "whole", env="CartPole-v1", save_interval=2)
    return tmp_path / "whole"


@pytest.mark.parametrize("update", [2, 4])
@pytest.mark.quick("4")
def test_a_crash_before_or_after_the_first_checkpoint_leaves_no_trace(tmp_path, whole, update):
    run = tmp_path / "run"
    with pytest.raises(Crash):
        train(run, env="CartPole-v1", save_interval=2, callbacks=crash_at(update))
    for log in (*run.glob("*.csv"), *run.glob("tb/*")):
        append(log, b"12.5,1")  # A torn row.
    tfppo.PPO(config=tfppo.Config(log_path=run, resume=True), callbacks=[]).learn()
    assert differences(whole, run) == []


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-99], lambda data: data[:200] + b"oops" + data[204:]]
)
@pytest.mark.quick("<lambda>0")
def test_a_damaged_checkpoint_falls_back_on_the_one_before(tmp_path, whole, damage):
    expected = weights(tfppo.PPO.load(whole))
    newest = whole / "checkpoints" / "00000004.ckpt"
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.raises(tfppo.UsageError, match=r"is damaged.*00000002.ckpt"):
        tfppo.PPO.load(whole)
    with pytest.warns(UserWarning, match="00000004.ckpt is damaged"):
        agent = tfppo.PPO(config=tfppo.Config(log_path=whole, resume=True))
    assert agent.updates == 2
    np.testing.assert_equal(weights(agent.learn()), expected)
    assert column(whole, "misc/nupdates") == [1, 2, 3, 4]


def test_a_larger_total_extends_the_run_and_outlives_a_crash(tmp_path):
    train(tmp_path, 2, lr="lambda f: f/1000")
    assert finished(tmp_path)
    with pytest.raises(Crash):
        train(tmp_path, 4, resume=True, callbacks=crash_at(4))
    assert not finished(tmp_path)
    tfppo.PPO(config=tfppo.Config(log_path=tmp_path, resume=True), callbacks=[]).learn()
    assert column(tmp_path, "misc/lr") == pytest.approx([1e-3, 5e-4, 5e-4, 2.5e-4])
    assert finished(tmp_path)
    assert names(tmp_path / "export") == ["1", "2"]


def test_refusals_and_needless_resumes_change_nothing(tmp_path):
    train(tmp_path, 1)
    before = files(tmp_path)
    with pytest.raises(tfppo.UsageError, match="already holds a run"):
        train(tmp_path)
    with pytest.raises(tfppo.UsageError, match="`gamma` cannot change"):
        train(tmp_path, resume=True, gamma=0.5)
    tfppo.PPO.load(tmp_path, num_timesteps=99).learn()
    assert files(tmp_path) == before
    train(tmp_path, 1, resume=True)
    assert files(tmp_path) | {tmp_path / ".lock": 0} == before | {tmp_path / ".lock": 0}


def test_a_run_that_reached_its_target_stays_finished(tmp_path):
    settings = {"eval_interval": 1, "eval_episodes": 1, "resume": True}
    assert train(tmp_path, 3, stop_at_return=7, **settings).updates == 1
    assert train(tmp_path, 3, stop_at_return=7, **settings).updates == 1
    assert train(tmp_path, 3, stop_at_return=8, **settings).updates == 3


def test_another_librarys_run_is_left_alone(tmp_path):
    (tmp_path / "progress.csv").write_text("a\n1\n")
    with pytest.raises(tfppo.UsageError, match="not tfppo's"):
        train(tmp_path, resume=True)
    assert names(tmp_path) == ["progress.csv"]


def test_two_agents_cannot_write_one_run(tmp_path):
    def intrude(agent, statistics):
        with pytest.raises(tfppo.UsageError, match="is writing to"):
            train(tmp_path, resume=True)

    made_earlier = tfppo.PPO(Walk, bare(log_path=tmp_path))
    train(tmp_path, 1, callbacks=intrude)
    with pytest.raises(tfppo.UsageError, match="has written to"):
        made_earlier.learn(1)
    assert column(tmp_path, "misc/nupdates") == [1]


@pytest.mark.parametrize(
    ("number", "ending", "step", "updates"),
    [(signal.SIGINT, KeyboardInterrupt, 40, 2), (signal.SIGTERM, SystemExit, 5, 0)],
)
def test_a_signal_drops_the_rollout_and_checkpoints(tmp_path, number, ending, step, updates):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    steps = iter([step, -1])  # Only the first copy sends it. The first 12 steps are the warm-up.
    run, base = tmp_path / "run", functools.partial(bare, normalize_observations=True)
    try:
        with pytest.raises(ending):
            send = functools.partial(signal.raise_signal, number)
            train(run, 3, lambda: Interfering(next(steps), send), base=base)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert store.read(run).updates == updates
    assert not finished(run)
    train(run, 3, lambda: Walk(), base=base, resume=True, keep_checkpoints=1)
    train(tmp_path / "whole", 3, base=base)
    assert differences(tmp_path / "whole", run) == []


def test_an_environments_error_keeps_the_updates_before_it(tmp_path):
    with pytest.raises(tfppo.EnvError, match="ZeroDivisionError"):
        train(tmp_path, env=lambda: Interfering(28, lambda: 1 / 0))
    assert store.read(tmp_path).updates == 2


def test_a_full_disk_destroys_nothing(tmp_path, whole, monkeypatch):
    def fill(file, data):
        file.write(b"PK half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_later(agent, statistics):
        if agent.updates == 3:
            patch.setattr(archive, "write", fill)

    run, settings = tmp_path / "run", {"env": "CartPole-v1", "save_interval": 2}
    with monkeypatch.context() as patch, pytest.raises(tfppo.StorageError, match="No space left"):
        train(run, callbacks=fill_later, keep_checkpoints=1, **settings)
    assert names(run / "checkpoints") == ["00000002.ckpt"]
    train(run, resume=True, keep_checkpoints=3, **settings)
    assert differences(whole, run) == []


def test_a_row_that_does_not_fit_is_not_torn(tmp_path):
    append(tmp_path / "log", b"first\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(tfppo.StorageError):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))
            append(tmp_path / "log", b"second\n")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "log").read_bytes() == b"first\n"


def test_a_newer_format_is_refused(tmp_path):
    with (tmp_path / "future").open("wb") as file:
        archive.write(file, {"format": 4})
    with pytest.raises(tfppo.UsageError, match="newer tfppo"):
        tfppo.PPO.load(tmp_path / "future")


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), MemoryError()])
def test_an_error_that_may_pass_is_not_taken_for_damage(tmp_path, error, monkeypatch):
    train(tmp_path, 2, save_interval=1)
    before, read = files(tmp_path), archive.from_bytes
    errors = [error]

    def fail_once(content):
        if errors:
            raise errors.pop()
        return read(content)

    monkeypatch.setattr(archive, "from_bytes", fail_once)
    with pytest.raises(tfppo.StorageError, match="00000002"):
        train(tmp_path, 3, resume=True)
    assert files(tmp_path) == before


def test_a_last_checkpoint_that_did_not_fit_is_written_by_the_next_learn(tmp_path, monkeypatch):
    def fill(file, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    agent = tfppo.PPO(Walk, bare(log_path=tmp_path, num_timesteps=STEPS))
    with monkeypatch.context() as patch, pytest.raises(tfppo.StorageError):
        patch.setattr(archive, "write", fill)
        agent.learn()
    assert not finished(tmp_path)
    agent.learn()
    assert finished(tmp_path) and store.read(tmp_path).updates == 1


def test_the_best_checkpoint_outlives_a_resume_that_does_worse(tmp_path):
    scores = iter([1, 2, 9, None, 3, 4])

    def score(agent, statistics):
        if (value := next(scores)) is None:
            raise Crash
        statistics["eval_eprewmean"] = value

    with pytest.raises(Crash):
        train(tmp_path, 4, callbacks=score, save_interval=2)
    train(tmp_path, 4, callbacks=score, resume=True)
    best = store.read(tmp_path / "checkpoints/best.ckpt")
    assert best.counters["history"][-1]["eval_eprewmean"] == 9


def test_best_metric_chooses_the_best_checkpoint(tmp_path):
    def score(agent, statistics):
        statistics["late"], statistics["eval_eprewmean"] = abs(agent.updates - 2), agent.updates

    train(tmp_path, 3, callbacks=score, best_metric="-late")
    train(tmp_path, 4, callbacks=score, resume=True)
    assert store.read(tmp_path / "checkpoints/best.ckpt").updates == 2
    train(tmp_path, 5, callbacks=score, resume=True, best_metric="late")
    assert store.read(tmp_path / "checkpoints/best.ckpt").updates == 5
    with pytest.raises(tfppo.UsageError, match="Did you mean eprewmean"):
        train(tmp_path / "misspelt", 9, best_metric="eprewmeen")


def test_a_copy_of_a_run_keeps_to_itself(tmp_path):
    def run_id(run):
        return json.loads((tmp_path / run / "metadata.json").read_text())["run_id"]

    for name, model in [("inside", "inside/model"), ("outside", "model")]:
        train(tmp_path / name, 1, save_path=tmp_path / model)
        before, first_id = (tmp_path / model).read_bytes(), run_id(name)
        shutil.copytree(tmp_path / name, tmp_path / f"{name}-copy")
        train(tmp_path / f"{name}-copy", 2, resume=True)
        assert (tmp_path / model).read_bytes() == before
        train(tmp_path / name, 2, resume=True)
        assert first_id == run_id(name) != run_id(f"{name}-copy")
    assert store.read(tmp_path / "inside-copy/model").updates == 2


def test_periodic_checkpoints_can_all_stay(tmp_path):
    train(tmp_path, 5, save_interval=2, keep_checkpoints=1, keep_periodic=True)
    assert [int(path.stem) for path in store.listed(tmp_path)] == [5, 4, 2]


def test_a_script_that_leaves_the_normalising_to_gymnasium_resumes(tmp_path):
    wrapped = {"wrappers": [gymnasium.wrappers.NormalizeObservation], "resume": True}
    train(tmp_path, 1, **wrapped)
    assert train(tmp_path, 2, **wrapped).config.normalize_observations


def test_the_best_checkpoint_starts_again_with_a_harder_evaluation(tmp_path):
    def score(agent, statistics):
        statistics["eval_eprewmean"] = 9 - agent.updates

    train(tmp_path, 1, callbacks=score)
    train(tmp_path, 3, callbacks=score, resume=True, eval_env_kwargs={"centre": 5})
    assert store.read(tmp_path / "checkpoints/best.ckpt").updates == 2
