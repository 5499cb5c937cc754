"""The salesman and the job shop keep to their spaces, and count what they claim to."""

import json

import numpy as np
import pytest

from tfppo.examples.job_shop import JobShop
from tfppo.examples.salesman import Salesman
from tfppo.storage import plain


@pytest.mark.parametrize("env", [Salesman(), JobShop(), JobShop(2, 5)], ids=str)
def test_every_observation_is_in_its_space(env):
    (observation, _), done = env.reset(seed=0), False
    while not done:
        observation, _, done, _, _ = env.step(0)
        assert observation in env.observation_space


def test_the_salesmans_complex_numbers_can_be_stored():
    stored = json.dumps(plain.encode([np.complex128(1 + 2j), 3j]))
    assert plain.decode(json.loads(stored)) == [1 + 2j, 3j]


def test_the_return_is_minus_the_length_of_a_closed_tour():
    env, total, done = Salesman(6), 0.0, False
    env.reset(seed=0)
    tour = np.array([env.home, *env.unvisited, env.home])
    while not done:
        _, reward, done, _, _ = env.step(0)
        total += reward
    assert total == pytest.approx(-abs(np.diff(tour)).sum())


@pytest.mark.parametrize(("first", "makespan"), [(0, 8), (1, 10)])
def test_two_jobs_on_two_machines(first, makespan):
    """The short job first: 1, then 4 beside 3, then 3. Otherwise 3, then 3 beside 1, then 4."""
    env = JobShop(2, 2)
    _, start = env.reset(options={"durations": [[1, 4], [3, 3]], "routes": [[0, 1], [0, 1]]})
    observation, reward, done, _, info = env.step(first)
    assert (done, info["makespan"], len(observation["jobs"])) == (True, makespan, 0)
    assert reward == pytest.approx((start["makespan"] - makespan) / 2.75)
