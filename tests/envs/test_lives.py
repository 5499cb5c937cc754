import numpy as np
import pytest

import tfppo
from tests.playground import Walk, bare


class Mortal(Walk):
    """Loses a life on its third step of seven."""

    def reset(self, **options):
        return super().reset(**options)[0], {"lives": 2}

    def step(self, action):
        return *super().step(action)[:4], {"lives": 2 - (self.steps >= 3)}


@pytest.mark.parametrize(("episodic_life", "ends"), [(False, [6]), (True, [2, 6])])
def test_a_lost_life_ends_a_trace_but_not_the_logged_episode(episodic_life, ends):
    agent = tfppo.PPO(Mortal, bare(num_env=1, nsteps=8, episodic_life=episodic_life))
    rollout = agent.collector.collect(8)
    assert np.flatnonzero(rollout.terminated.numpy()[:8]).tolist() == ends
    assert [episode.length for episode in agent.collector.episodes] == [7]
