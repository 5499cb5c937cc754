import pytest

import tfppo
from tests.ppo.toys import Noise
from tfppo.ppo import memory_budget as budget


@pytest.mark.parametrize("limit", [150, 1000, 40_000, 10**6])
def test_the_search_ends_near_the_limit_without_trying_far_beyond_it(limit):
    tried = []

    def measure(size):
        tried.append(100 + 10 * size)
        return tried[-1]

    size, used = budget.largest(measure, 4096, limit)
    best = min(4096, (limit - 100) // 10)
    assert 0.75 * best <= size <= best and used == 100 + 10 * size
    assert max(tried) <= max(limit, 260) and len(tried) < 9


def test_the_measured_size_is_used_and_reported(monkeypatch):
    envs = tfppo.make_envs(Noise, tfppo.Config(nsteps=64, nminibatches=1, memory_budget="100KB"))
    policies = {"policy": tfppo.Policy(envs.spec, envs.config)}
    monkeypatch.setattr(
        budget, "working_memory", lambda policy, config, losses, length, n, lanes: 1024 * n
    )
    config, report = budget.fit(policies, envs, envs.config, {"policy": ()})
    assert 80 <= config.microbatch_size <= 100
    assert f"microbatch_size={config.microbatch_size} " in report
    with pytest.raises(tfppo.UsageError, match="too small"):
        budget.fit(policies, envs, envs.config.replace(memory_budget="100B"), {"policy": ()})


def test_the_measurement_sees_the_activations():
    envs = tfppo.make_envs(Noise, tfppo.Config(hidden_sizes="4096", xla=False))
    used = budget.working_memory(tfppo.Policy(envs.spec, envs.config), envs.config, (), 1, 4096)
    assert used >= 4096 * 4096 * 4
