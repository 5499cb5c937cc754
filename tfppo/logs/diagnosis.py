"""Why a run is not learning, as far as its settings and its progress.csv can tell."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfppo.config import Config

KL, ENTROPY, RETURN = "loss/approxkl", "loss/policy_entropy", "eprewmean"
EXPLAINED, STEPS = "misc/explained_variance", "misc/total_timesteps"


class Finding(NamedTuple):
    cause: str
    #: What was seen, and the settings to try.
    message: str
    #: The column that shows it.
    column: str


class Log:
    """A run's logged `columns`. One that it lacks is all NaN, so no comparison with it holds."""

    def __init__(self, columns: Mapping[str, np.ndarray], config: Config) -> None:
        self._columns, self.config = columns, config
        self.steps, updates = self[STEPS][-1], self["misc/nupdates"][-1]
        self.is_later = self[STEPS] > self.steps / 2
        self.is_over = self.steps >= (config.num_timesteps or math.inf)
        #: Whether it has had its chance. Many runs that end well start slowly.
        self.is_mature = updates >= (20 if 2 * self.steps >= (config.num_timesteps or 0) else 300)
        self.is_paid = np.any(self["misc/reward_max"] > 0) or np.any(abs(self[RETURN]) > 0)
        returns = self[RETURN][np.isfinite(self[RETURN])]
        # A rival's progress, or a budget, may hold the return down while the policy improves.
        is_game = sum(name.startswith(f"{RETURN}/") for name in columns) > 1 or config.opponent
        #: The return since the start: its gain, its best gain, and its gain in the later half.
        self.gain = self.best = recent = math.nan
        episodes = self["misc/episodes"][self.is_later]
        if len(returns) and np.ptp(episodes) >= 40 and not (is_game or config.constraints):
            self.gain, self.best = returns[-1] - returns[0], returns.max() - returns[0]
            recent = returns[-1] - self[RETURN][self.is_later][0]
        self.spread = self.late("misc/return_std")
        # A mastered task is flat too, but it has gained far more than its episodes differ.
        is_flat = recent <= max(0.5 * self.spread, 0.1 * self.gain) or self.gain <= self.spread
        self.is_stuck = self.is_mature and self.is_paid and is_flat and self.gain <= 4 * self.spread

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns.get(name, np.full(len(self._columns[STEPS]), math.nan))

    def late(self, name: str) -> float:
        """The median over the later half of the steps."""
        return _median(self[name][self.is_later])

    def advice(self, joined_by: str = "or", /, **settings: object) -> str:
        """A sentence with those of the `settings` that the run does not have already."""
        texts = {k: f"{x:.4g}" if type(x) is float else repr(x) for k, x in settings.items()}
        have, would = (x.as_text() for x in (self.config, self.config.replace(**settings)))
        new = [f"`{name}={texts[name]}`" for name in settings if have[name] != would[name]]
        return f"Try {f' {joined_by} '.join(new)}."

    def rate(self, factor: float) -> float:
        return float(f"{factor * np.nan_to_num(self['misc/lr'][0], nan=3e-4):.2g}")


def diagnose(columns: Mapping[str, np.ndarray], config: Config) -> list[Finding]:
    """Every check looks for itself, so one finding never hides another."""
    log = Log(columns, config)
    return [finding for check in _CHECKS for finding in check(log)]


def _rewards(log: Log) -> Iterator[Finding]:
    largest, config = log["misc/reward_max"], log.config
    explore = functools.partial(
        log.advice,
        ent_coef=max(0.02, 3 * config.ent_coef),
        novelty_bonus=max(0.1, 3 * config.novelty_bonus),
    )
    is_due = log.is_mature or (log.steps >= 20_000 and not config.novelty_bonus)
    if largest[-1] == 0 and not log.is_paid and log.steps >= 500 and (is_due or log.is_over):
        seen = f"Every reward in {log.steps:,.0f} steps was 0. Check step()'s reward."
        fix = f"If it is only rare, shape it or explore more. {explore()}"
        yield Finding("No rewards", f"{seen} {fix}", "misc/reward_max")
    usual = _median(log["misc/reward_median"][largest > 0])
    is_large = largest > 300 * usual
    if log.is_stuck and log.late("misc/reward_max") == 0:
        seen = "Most rollouts have no reward at all. Shape it, or explore more."
        yield Finding("Rare rewards", f"{seen} {explore()}", "misc/reward_max")
    elif log.is_stuck and np.any(is_large) and not np.any(is_large & log.is_later):
        seen = (
            f"A reward of {np.nanmax(largest):.3g} came early and never again. If it is the goal,"
        )
        yield Finding("Rare rewards", f"{seen} explore more. {explore()}", "misc/reward_max")
    if log.is_stuck and np.any(is_large & log.is_later) and not config.clip_rewards:
        seen = f"A reward of {np.nanmax(largest):.3g} drowns the usual ones, of {usual:.3g}."
        fix = f"Bound it in the environment. {log.advice(clip_rewards=True)}"
        yield Finding("Reward outliers", f"{seen} {fix}", "misc/reward_max")


def _endings(log: Log) -> Iterator[Finding]:
    length, limit = log["misc/serial_timesteps"][-1], log.config.max_episode_steps
    if log["misc/episodes"][-1] == 0 and length >= 10_000 and not limit:
        seen = f"No episode has ended in {length:,.0f} steps per copy, so no return is logged."
        fix = f"Return terminated or truncated from step(). {log.advice(max_episode_steps=1000)}"
        yield Finding("No endings", f"{seen} {fix}", "misc/episodes")


def _step_size(log: Log) -> Iterator[Finding]:
    kl, config, usual = log[KL], log.config, "where about 0.01 is usual."
    slower = functools.partial(log.advice, lr=log.rate(0.1), target_kl=0.02)
    if (
        np.any(kl > 5)
        or np.sum(kl > 0.5) > max(4, len(kl) / 20)
        or (log.is_stuck and log.late(KL) > 0.1)
    ):
        seen = f"Updates move the policy too far: approxkl reached {np.nanmax(kl):.3g}, {usual}"
        yield Finding("Rate too high", f"{seen} {slower()}", KL)
    if log.is_mature and log.best > 4 * log["misc/return_std"][0] > 0 and log.gain < log.best / 3:
        seen = "The return has lost most of what it had gained. If the task has not grown harder,"
        yield Finding("Collapse", f"{seen} steps are too large. {slower()}", RETURN)
    is_tight = log["misc/cliprange"][0] < 0.05
    if log.is_mature and is_tight and log.late("loss/clipfrac") > 0.3:
        seen = f"Clipping stops {log.late('loss/clipfrac'):.0%} of the rows from teaching anything."
        fix = log.advice(cliprange=0.2)
        yield Finding("Clip range too tight", f"{seen} {fix}", "loss/clipfrac")
    had_choice = log.late(ENTROPY) > 0.05 or np.isfinite(log["misc/policy_std"][0])
    is_still = np.mean(kl < 5e-5) > 0.9 and had_choice and not is_tight
    if log.is_mature and log.is_paid and is_still and not log.gain > 4 * log.spread:
        seen = f"Updates hardly move the policy: approxkl is {_median(kl):.1g}, {usual}"
        fix = log.advice(
            lr=max(3e-4, log.rate(10)), **{"target_kl": None} if config.target_kl else {}
        )
        yield Finding("Rate too low", f"{seen} {fix}", KL)


def _exploration(log: Log) -> Iterator[Finding]:
    if not log.is_stuck:
        return
    config, std = log.config, log["misc/policy_std"]
    if log.late("misc/policy_std") < 0.03 * max(1, std[0]):
        seen = f"The actions' noise has shrunk to {std[-1]:.2g}, so nothing new is tried."
        fix = log.advice(initial_log_std=0.0, ent_coef=max(0.01, 3 * config.ent_coef))
        yield Finding("Collapsed entropy", f"{seen} {fix}", "misc/policy_std")
    elif np.isnan(std[0]) and log.late(ENTROPY) < 0.05 * log[ENTROPY][0]:
        seen = f"The entropy has fallen to {log[ENTROPY][-1]:.2g}, so nothing new is tried."
        fix = log.advice(ent_coef=max(0.01, 3 * config.ent_coef))
        yield Finding("Collapsed entropy", f"{seen} {fix}", ENTROPY)
    if config.ent_coef > 0.05 and log.late(ENTROPY) > log[ENTROPY][0] - 0.1 * abs(log[ENTROPY][0]):
        seen = "The entropy's bonus keeps the policy as random as it began."
        fix = log.advice(ent_coef=min(0.01, config.ent_coef / 10))
        yield Finding("Too much entropy", f"{seen} {fix}", ENTROPY)
    if (share := log.late("misc/saturation")) > 0.8:
        seen = f"{share:.0%} of the controls are at their bounds, where noise changes nothing."
        fix = log.advice(scale_actions=True, initial_log_std=min(-1.0, config.initial_log_std - 1))
        yield Finding("Saturated actions", f"{seen} {fix}", "misc/saturation")


def _critic(log: Log) -> Iterator[Finding]:
    config, explained = log.config, log.late(EXPLAINED)
    if not (log.is_stuck and log.spread > 0 and explained < 0.4):
        return
    seen = f"The critic explains {max(0, explained):.0%} of its targets' variance"
    is_scaled = config.normalize_rewards or config.value_normalizer != "none"
    if log.late("loss/value_loss") > 1e3 and not is_scaled:
        fix = log.advice(normalize_rewards=True, value_normalizer="popart")
        message = f"{seen}, and they are too large for it. {fix}"
        yield Finding("Rewards too large", message, "loss/value_loss")
    elif log.late(KL) > 1e-4 and log.late("misc/reward_max") != 0:  # It had something to go on.
        memory = {} if config.cell else {"memory_cell": "lstm"}
        fix = log.advice(**memory, frame_stack=max(4, 2 * config.frame_stack))
        message = f"{seen}. The observation may not show what the rewards depend on. {fix}"
        yield Finding("Missing observation", message, EXPLAINED)


def _horizon(log: Log) -> Iterator[Finding]:
    config, length, total = log.config, log.late("eplenmean"), log.late(RETURN)
    if config.duration_key or not (horizons := length * (1 - config.gamma)) > 2:
        return
    seen = f"The policy looks {1 / (1 - config.gamma):.0f} steps ahead, in episodes of {length:.0f}"
    # Were the rewards spread evenly, a start would be worth one horizon's share of the return.
    excess = log.late("misc/start_value") - total / horizons
    is_hasty = horizons > 4 and excess > total / 4 > log.spread
    if log.is_stuck and config.gamma <= 0.95:
        yield Finding("Horizon too short", f"{seen}. {log.advice(gamma=0.99)}", "eplenmean")
    elif log.is_mature and is_hasty and config.environment_units and not config.clip_rewards:
        wide = {"initial_log_std": 0.0} if config.initial_log_std < 0 else {}
        far = {"gamma": round(1 - max(1 / length, 1e-4), 4), "lam": max(0.98, config.lam)}
        fix = log.advice("with", **far, **wide)
        message = f"{seen}, and earns much of its return at their start. {fix}"
        yield Finding("Horizon too short", message, "misc/start_value")


def _median(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else math.nan


_CHECKS: list[Callable[[Log], Iterator[Finding]]]
_CHECKS = [_rewards, _endings, _step_size, _exploration, _horizon, _critic]
