import keras
import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.playground import Walk, assert_same_agents, bare
from tests.ppo.toys import flat
from tfppo.ppo import memory_budget
from tfppo.ppo.update import Update
from tfppo.rollouts.value_pass import ValuePass

pytestmark = pytest.mark.filterwarnings("ignore:`num_layers` has no effect")
MB = 2**20


@pytest.mark.parametrize(
    ("length", "budget", "rows"),
    [(1, 1000, 90), (8, 1000, 88), (8, 180, 8), (64, 200, 10), (64, 110, 1), (64, 109, 0)],
)
def test_the_largest_size_is_whole_chunks_or_a_segment(length, budget, rows):
    found = memory_budget.largest(lambda rows: 100 + 10 * rows, length, budget)
    assert found == rows if rows >= length else 0.75 * rows <= found <= rows


def spread(x):
    """Takes megabytes for each row, and has hardly any weights."""
    x = keras.layers.Dense(1024)(x)
    return keras.ops.mean(keras.ops.tanh(x[:, :, None] * x[:, None, :512]), axis=2)


def test_a_minibatch_that_does_not_fit_is_split_with_no_flag_and_resumes_so(
    monkeypatch, capsys, tmp_path
):
    config = bare(eager=False, xla=False, host_actor=False, nsteps=24)
    monkeypatch.setattr("tfppo.resources.available_bytes", lambda: 700 * MB)
    agent = tfppo.PPO(Walk, config, policy=spread).learn(1)
    size = agent.config.microbatch_size
    assert 8 <= size <= 24 and 48 % size == 0
    assert capsys.readouterr().err.count(f"microbatch_size={size} rows") == 1
    agent.save(tmp_path / "agent.ckpt")

    monkeypatch.setattr("tfppo.resources.available_bytes", lambda: 10**12)
    assert tfppo.PPO.load(tmp_path / "agent.ckpt").config.microbatch_size == size
    monkeypatch.delattr(memory_budget, "working_memory")  # What clearly fits is not looked into.
    assert tfppo.PPO(Walk, config, policy=spread).config.microbatch_size is None


def test_a_loss_terms_memory_counts(monkeypatch):
    def costly(rows, outputs):
        return {"costly": keras.ops.mean(outputs.value[:, None] * np.ones(2**21, "f4"), axis=1)}

    monkeypatch.setattr("tfppo.resources.available_bytes", lambda: 700 * MB)
    agent = tfppo.PPO(Walk, bare(eager=False, xla=False, host_actor=False), losses=[costly])
    assert agent.config.microbatch_size < 24


def test_pieces_shrink_once_the_sets_are_seen_and_the_run_resumes_so(monkeypatch, capsys, tmp_path):
    config = bare(eager=False, xla=False, host_actor=False, nsteps=24, point_at="cities")
    config = config.replace(env_kwargs={"cities": 200}, num_hidden=64, num_layers=1)
    monkeypatch.setattr("tfppo.resources.available_bytes", lambda: 700 * MB)
    agent = tfppo.PPO("tfppo/Salesman-v0", config)
    assert agent.config.microbatch_size is None
    size = agent.learn(1).config.microbatch_size
    assert 1 < size < 48 and capsys.readouterr().err.count(f"microbatch_size={size} rows") == 1
    agent.save(tmp_path / "agent")
    monkeypatch.delattr(memory_budget, "working_memory")
    assert_same_agents(tfppo.PPO.load(tmp_path / "agent").learn(1), agent.learn(1))


def test_a_large_reference_counts(monkeypatch, tmp_path):
    tfppo.PPO(Walk, bare(), policy=spread).save(tmp_path / "large")
    monkeypatch.setattr("tfppo.resources.available_bytes", lambda: 700 * MB)
    config = bare(eager=False, xla=False, host_actor=False, nsteps=24, kl_coef=0.1)
    assert tfppo.PPO(Walk, config).config.microbatch_size is None
    agent = tfppo.PPO(Walk, config.replace(reference_path=tmp_path / "large")).learn(1)
    assert agent.config.microbatch_size <= 24


def test_memory_counts_every_step_of_a_chunk():
    envs = tfppo.make_envs(Walk, bare(network="gru", nlstm=64))
    policy = tfppo.Policy(envs.spec, envs.config)
    needed = memory_budget.working_memory(policy, envs.config, (), length=100, rows=200, rooms={})
    gates = 200 * 3 * 64 * 4
    assert 2 * gates < needed < 20 * gates


def test_a_budget_too_small_for_one_row_is_refused():
    with pytest.raises(tfppo.UsageError, match="too small: a microbatch of one row needs"):
        tfppo.PPO(Walk, bare(memory_budget="1MB"), policy=spread)


def runs_out(monkeypatch, part, name, fits):
    """Makes a method do its work and then fail as a GPU does, unless `fits` says otherwise."""
    method = getattr(part, name)

    def failing(self, *arguments):
        result = method(self, *arguments)
        if not fits(self):
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return result

    monkeypatch.setattr(part, name, failing)
    monkeypatch.setattr("tfppo.backend.graphs.has_gpu", lambda: True)


def test_an_update_that_runs_out_of_memory_is_undone_and_goes_through_in_pieces(
    monkeypatch, capsys, tmp_path
):
    config = bare(noptepochs=2, recompute_advantages=True, lr=0.1, value_normalizer="popart")
    expected = tfppo.PPO(Walk, config.replace(microbatch_size=6)).learn(48)
    runs_out(monkeypatch, Update, "_run", lambda self: self._loss.sizes.microbatch <= 7)
    agent = tfppo.PPO(Walk, config).learn(48)
    np.testing.assert_allclose(flat(agent.policy.weights), flat(expected.policy.weights), atol=1e-5)
    assert capsys.readouterr().err.count("Memory ran out") == 2
    agent.save(tmp_path / "agent")
    assert_same_agents(tfppo.PPO.load(tmp_path / "agent").learn(24), agent.learn(24))
    assert agent.config.microbatch_size == 6 and not capsys.readouterr().err


def test_the_values_shrink_too_and_what_never_fits_is_refused(monkeypatch):
    runs_out(monkeypatch, ValuePass, "_complete", lambda self: self._sweep().rows <= 4)
    assert tfppo.PPO(Walk, bare()).learn(1).config.microbatch_size <= 4
    runs_out(monkeypatch, Update, "_run", lambda self: False)
    with pytest.raises(tfppo.UsageError, match="smaller network"):
        tfppo.PPO(Walk, bare()).learn(1)


def test_a_buffer_that_does_not_fit_moves_to_the_host(monkeypatch):
    runs_out(monkeypatch, tfppo.Buffer, "register", lambda self: self._device)
    monkeypatch.setattr("tfppo.backend.programs.has_gpu", lambda: True)
    assert tfppo.PPO(Walk, bare()).learn(1).config.buffer_on_host


def test_running_out_of_memory_in_a_rollout_keeps_the_last_update(monkeypatch, tmp_path):
    agent = tfppo.PPO(Walk, bare(log_path=tmp_path))
    runs_out(monkeypatch, tfppo.Collector, "_gather", lambda self: agent.updates < 2)
    with pytest.raises(tfppo.UsageError, match="run out of memory"):
        agent.learn(240)
    assert tfppo.PPO.load(tmp_path).updates == 2
