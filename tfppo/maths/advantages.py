"""Advantage estimators: functions from a `Rollout` to advantages and value targets, [time, lane].

All are sums of the temporal-difference errors δ_t = r_t + γ V(s_t+1) − V(s_t) along a trace, which
ends with each `last` row. Where rows have a duration, γ stands for γ^duration, and λ stays per row.
"""

import tensorflow as tf

from tfppo.maths.loops import where_rows
from tfppo.rollout import DURATION, Rollout

__all__ = [
    "blend",
    "discounted_sum",
    "discounts",
    "gae",
    "nstep",
    "returns",
    "td_errors",
    "vtrace",
]

Estimate = tuple[tf.Tensor, tf.Tensor]
#: The decay of the longer trace in `blend`.
_FAR = 0.98


def gae(rollout: Rollout, gamma: float = 0.99, lam: float = 0.95) -> Estimate:
    """Generalised advantage estimation (Schulman et al. 2016): A_t = δ_t + γλ A_t+1."""
    advantage = discounted_sum(td_errors(rollout, gamma), lam * _decay(rollout, gamma))
    return advantage, advantage + rollout.value


def blend(rollout: Rollout, gamma: float = 0.99, lam: float = 0.95) -> Estimate:
    """`gae` with a share of a far longer trace, which sees the late mishaps that a critic misses.

    That share is the ratio of the two traces' variances, for independent errors.
    """
    far, discount = max(lam, _FAR), discounts(rollout, gamma)
    share = tf.math.divide_no_nan(1 - (discount * far) ** 2, 1 - (discount * lam) ** 2)
    delta, decay = td_errors(rollout, gamma)[..., None], _decay(rollout, gamma)[..., None]
    short, long = tf.unstack(discounted_sum(delta * [1, 1], decay * [lam, far]), axis=-1)
    advantage = short + share * (long - short)
    return advantage, advantage + rollout.value


def returns(rollout: Rollout, gamma: float = 0.99) -> Estimate:
    """Discounted returns, G_t = r_t + γ G_t+1, bootstrapped only where a trace is cut short."""
    return gae(rollout, gamma, lam=1.0)


def nstep(rollout: Rollout, gamma: float = 0.99, horizon: int = 5) -> Estimate:
    """n-step returns (Sutton and Barto 2018, eq. 7.1): A_t = Σ_k<n γ^k δ_t+k."""
    delta, decay = td_errors(rollout, gamma), _decay(rollout, gamma)
    (advantage,) = tf.while_loop(
        lambda _: True,
        lambda shorter: (delta + decay * later(shorter),),
        (delta,),
        maximum_iterations=min(horizon, delta.shape[0]) - 1,
    )
    return advantage, advantage + rollout.value


def vtrace(rollout: Rollout, gamma: float = 0.99, lam: float = 0.95) -> Estimate:
    """V-trace (Espeholt et al. 2018, eq. 1): v_t − V_t = ρ_t δ_t + γλ ρ_t (v_t+1 − V_t+1).

    ρ = min(1, π/μ) compares the current policy with the one that sampled, so on-policy this is
    `gae`. The advantage leaves out the row's own ρ, since PPO's ratio supplies it.
    """
    log_ratio = tf.reduce_sum(tf.subtract(rollout.current_log_prob, rollout.log_prob), axis=-1)
    rho = tf.exp(tf.minimum(_only(rollout.active, log_ratio), 0.0))
    delta, decay = td_errors(rollout, gamma), lam * _decay(rollout, gamma)
    correction = discounted_sum(rho * delta, rho * decay)
    return delta + decay * later(correction), correction + rollout.value


def td_errors(rollout: Rollout, gamma: float) -> tf.Tensor:
    """δ, with no bootstrap after a termination, and 0 on padding."""
    bootstrap = discounts(rollout, gamma) * tf.where(rollout.terminated, 0.0, rollout.next_value)
    return _only(rollout.valid, rollout.reward + bootstrap - rollout.value)


def discounts(rollout: Rollout, gamma: float | tf.Tensor) -> float | tf.Tensor:
    """γ^duration for each row, or γ without durations. A `gamma` by row is that already."""
    if DURATION not in rollout.extras or len(getattr(gamma, "shape", ())):
        return gamma
    return tf.pow(tf.cast(gamma, tf.float32), rollout.extras[DURATION])


def discounted_sum(term: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
    """Solves x_t = term_t + decay_t x_t+1 along axis 0, with x = 0 beyond the end.

    Each pass doubles the steps that every entry has summed, so log2(time) passes do it.
    """
    steps = term.shape[0]

    def double(span: tf.Tensor, term: tf.Tensor, decay: tf.Tensor) -> tuple[tf.Tensor, ...]:
        ahead = tf.range(steps) + span
        inside, ahead = ahead < steps, tf.minimum(ahead, steps - 1)
        decay = where_rows(inside, decay, tf.zeros_like(decay))
        return 2 * span, term + decay * tf.gather(term, ahead), decay * tf.gather(decay, ahead)

    start = tf.constant(1), term, decay + tf.zeros_like(term)
    passes = (steps - 1).bit_length()
    return tf.while_loop(lambda *_: True, double, start, maximum_iterations=passes)[1]


def later(x: tf.Tensor, steps: int = 1) -> tf.Tensor:
    """x_t+steps along axis 0, and 0 beyond the end."""
    return tf.concat([x[steps:], tf.zeros_like(x[:steps])], axis=0)


def _decay(rollout: Rollout, gamma: float) -> tf.Tensor:
    goes_on = 1.0 - tf.cast(tf.logical_or(rollout.last, rollout.terminated), tf.float32)
    return discounts(rollout, gamma) * goes_on


def _only(rows: tf.Tensor | None, x: tf.Tensor) -> tf.Tensor:
    return x if rows is None else tf.where(rows, x, 0.0)
