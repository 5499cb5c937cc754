import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfppo import Rollout, advantages


def lane(reward, value, next_value, terminated=(), last=(), **more):
    """One lane; `terminated` and `last` list the rows where they hold."""
    steps = range(len(reward))

    def column(values, dtype=tf.float32):
        return tf.constant([[x] for x in values], dtype)

    return Rollout(
        reward=column(reward),
        value=column(value),
        next_value=column(next_value),
        terminated=column([t in terminated for t in steps], tf.bool),
        last=column([t in (*last, *terminated, steps[-1]) for t in steps], tf.bool),
        **more,
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_gae_by_hand(compiled):
    rollout = lane([1, 2, 3], [0.5, 1, 2], [1, 2, 4])

    def run():
        return advantages.gae(rollout, gamma=0.5, lam=0.5)

    advantage, target = (tf.function(run, jit_compile=True) if compiled else run)()
    # δ = 1, 2, 3 and γλ = 1/4.
    np.testing.assert_allclose(advantage[:, 0], [1 + 2.75 / 4, 2 + 3 / 4, 3])
    np.testing.assert_allclose(target[:, 0], [2.1875, 3.75, 5])


def test_a_termination_does_not_bootstrap():
    rollout = lane([1] * 5, [7] * 5, [7, 7, 7, 7, np.nan], terminated=[4])
    assert advantages.returns(rollout, 0.9)[1][0, 0].numpy() == pytest.approx(4.0951)


def test_a_truncated_episode_bootstraps_and_ignores_the_next():
    rollout = lane([0, 0, 1000], [0, 0, 0], [0, 10, 0], terminated=[2], last=[1])
    np.testing.assert_allclose(advantages.gae(rollout, 0.9, 1.0)[0][:, 0], [8.1, 9, 1000], 1e-6)


def test_padding_is_ignored_whatever_it_holds():
    valid = tf.constant([[True], [False]])
    rollout = lane([1, np.nan], [0, np.nan], [2, np.inf], last=[0], valid=valid)
    np.testing.assert_array_equal(advantages.gae(rollout, 0.5)[0][:, 0], [2, 0])


@st.composite
def rollouts(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = (draw(st.integers(1, 19)), 3)
    terminated = rng.random(shape) < 0.1
    last = terminated | (rng.random(shape) < 0.1)
    last[-1] = True
    reward, value, final = rng.normal(size=(3, *shape)).astype(np.float32)
    log_prob, current = rng.normal(size=(2, *shape, 2)).astype(np.float32)
    return Rollout(
        reward=reward,
        value=value,
        next_value=np.where(last, final, np.roll(value, -1, axis=0)),
        terminated=terminated,
        last=last,
        log_prob=log_prob,
        current_log_prob=current,
    )


def looked_ahead(r, t, n, gamma, horizon):
    """The return of up to `horizon` rewards from row (t, n), then the bootstrap."""
    bootstrap = 0 if r.terminated[t, n] else r.next_value[t, n]
    if not r.last[t, n] and horizon > 1:
        bootstrap = looked_ahead(r, t + 1, n, gamma, horizon - 1)
    return r.reward[t, n] + gamma * bootstrap


@settings(max_examples=20)
@given(rollouts(), st.integers(1, 25))
def test_nstep_and_returns_match_their_definitions(r, horizon):
    for (_, target), reach in [
        (advantages.nstep(r, 0.9, horizon), horizon),
        (advantages.returns(r, 0.9), 99),
        (advantages.gae(r, 0.9, lam=0), 1),
    ]:
        expected = [looked_ahead(r, t, n, 0.9, reach) for t, n in np.ndindex(r.reward.shape)]
        np.testing.assert_allclose(np.ravel(target), expected, atol=1e-4)


@settings(max_examples=20)
@given(rollouts())
def test_vtrace_matches_the_papers_sum(r):
    rho = np.minimum(1, np.exp((r.current_log_prob - r.log_prob).sum(-1)))
    delta = r.reward + 0.9 * r.next_value * ~r.terminated - r.value
    expected = r.value.astype(float)
    for s, n in np.ndindex(r.reward.shape):
        for t in range(s, s + r.last[s:, n].argmax() + 1):
            expected[s, n] += 0.9 ** (t - s) * np.prod(0.8 * rho[s:t, n]) * rho[t, n] * delta[t, n]
    np.testing.assert_allclose(advantages.vtrace(r, 0.9, 0.8)[1], expected, atol=1e-4)


@settings(max_examples=10)
@given(rollouts())
def test_vtrace_on_policy_is_gae(r):
    r = r.replace(current_log_prob=r.log_prob)
    np.testing.assert_allclose(advantages.vtrace(r), advantages.gae(r), atol=1e-5)


@settings(max_examples=10)
@given(rollouts())
def test_blend_mixes_two_traces_by_their_variances(r):
    (short, _), (long, _) = (advantages.gae(r, 0.9, lam) for lam in (0.5, 0.98))
    share = (1 - 0.882**2) / (1 - 0.45**2)
    expected = r.value + (1 - share) * short + share * long
    np.testing.assert_allclose(advantages.blend(r, 0.9, 0.5)[1], expected, atol=1e-4)
    np.testing.assert_allclose(advantages.blend(r, 1.0, 1.0), advantages.returns(r, 1.0), atol=1e-4)
