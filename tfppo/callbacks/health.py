"""Warns, once each, of the signs that a run is not going to learn, with the likely cause."""

import math
import warnings

from tfppo.callbacks.base import Agent, Callback
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.logs.counters import Statistics

#: Healthy updates have an approxkl of about 0.01, and seldom more than 0.2.
_WILD_KL, _HIGH_KL = 5.0, 0.5
#: Steps without a reward, in mid-run and once it is over.
_UNPAID_STEPS = 20_000, 500
#: Steps per copy without an ending.
_ENDLESS_STEPS = 10_000
#: Updates in a row that a symptom must last.
_HIGH_KL_UPDATES, _COLLAPSE_UPDATES, _BLIND_UPDATES = 5, 3, 30
#: Episodes after which a key that no `info` has had is taken to be missing, and not just rare.
_EPISODES_WITHOUT_KEY = 200


class Health(Callback):
    """Watches the statistics, the rewards and the entries of `info` that settings name."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._streaks: dict[str, int] = {}
        self._paid, self._first_entropy = False, math.nan

    def on_start(self, agent: Agent) -> None:
        self._envs, self._counters, self._collector = agent.envs, agent.counters, agent.collector
        self._buffers, self._start = agent.collector.buffers, agent.timesteps
        self._paid |= any(episode["eprewmean"] for episode in agent.counters.recent)
        self._awaited = bool(agent.config.info_keys or agent.config.extra_keys)
        self._costs = set() if agent.counters.episodes else set(agent.config.constraints)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        self._paid = self._paid or any(
            each["reward"].numpy().any() for each in self._buffers.values()
        )
        if self._costs and (self._counters.episodes or agent.finishing):
            self._require_costs()
        self._check_environment(over=False)
        kl = statistics["loss/approxkl"]
        if self._lasts("kl", kl > _HIGH_KL, _HIGH_KL_UPDATES) or kl > _WILD_KL:
            self._warn(
                "kl",
                f"An update moved the policy far too much (approxkl {kl:.3g}, where about 0.01 is "
                "usual). The rate is probably too high: lower `lr` from "
                f"{statistics['misc/lr']:.3g}, or set `target_kl=0.02`.",
            )
        # A policy that has mastered its task is rightly certain, and its returns hardly vary.
        if self._paid and "kl" not in self._warned and not self._has_improved(statistics):
            self._check_learning(statistics)

    def on_end(self, agent: Agent) -> None:
        if self._counters.timesteps > self._start:
            self._check_environment(over=True)

    def _check_learning(self, statistics: Statistics) -> None:
        entropy = statistics["loss/policy_entropy"]
        if math.isnan(self._first_entropy):
            self._first_entropy = entropy
        specs = self._envs.specs.values()
        controls = max(spec.actions.size for spec in specs)
        had_a_choice = self._first_entropy > 0.05 or not any(spec.mask_size for spec in specs)
        collapsed = (
            entropy < self._first_entropy - 3 * controls
            if controls
            else entropy < 0.01 and had_a_choice
        )
        if self._lasts("entropy", collapsed, _COLLAPSE_UPDATES):
            self._warn(
                "entropy",
                f"The policy's entropy has collapsed (to {entropy:.3g}) before its return "
                "improved, so it has stopped exploring. Raise `ent_coef`, or lower `lr`.",
            )
        if self._lasts("critic", statistics["misc/explained_variance"] < 0.02, _BLIND_UPDATES):
            self._warn(
                "critic",
                f"The critic has explained none of the returns' variance for {_BLIND_UPDATES} "
                "updates, and the return is not improving. Rewards may be too large for it (try "
                "`normalize_rewards=True` or `value_normalizer='popart'`), or the observation "
                "may not show what they depend on (try `network='lstm'` or `critic_inputs`).",
            )

    def _check_environment(self, over: bool) -> None:
        counters, steps = self._counters, self._counters.timesteps - self._start
        if not self._paid and steps >= _UNPAID_STEPS[over]:
            self._warn(
                "reward",
                f"Every reward in {steps:,} steps was 0, so there is nothing to learn from. Check "
                "step()'s reward. If it is only rare, shape it, start nearer the goal, or raise "
                "`ent_coef`.",
            )
        length = counters.timesteps // self._envs.num_env
        if not (counters.episodes or self._envs.time_limit) and length >= _ENDLESS_STEPS:
            self._warn(
                "episode",
                f"No episode has ended in {length:,} steps per copy, so no return is logged yet. "
                "If episodes never end, return terminated or truncated from step(), or set "
                "`max_episode_steps`.",
            )
        if self._awaited:
            self._check_info_keys(over or counters.episodes >= _EPISODES_WITHOUT_KEY)

    def _require_costs(self) -> None:
        """A cost under another name would leave the policy without its constraint."""
        unseen, seen = self._collector.unseen_info_keys()
        for key in sorted(unseen & self._costs):
            others = f" It has had {brief(', '.join(sorted(seen))) or 'no entries'}."
            raise UsageError(
                f"`constraints` names {key}, which no step's info has had."
                f"{did_you_mean(key, seen) or others} If it is only rare, give 0 in other steps."
            )
        self._costs = set()

    def _check_info_keys(self, final: bool) -> None:
        unseen, seen = self._collector.unseen_info_keys()
        unseen -= self._envs.config.constraints.keys()
        for key in sorted(unseen):
            hint = did_you_mean(key, seen) if self._counters.episodes or final else ""
            if hint or final:
                others = f" It has had {brief(', '.join(sorted(seen))) or 'no entries'}."
                is_stored = any(x.partition(":")[0] == key for x in self._envs.config.extra_keys)
                setting = "extra_keys" if is_stored else "info_keys"
                problem = f"`{setting}` names {key}, which no step's info has had."
                if is_stored and hint:  # Training would go on with zeros in its place.
                    raise UsageError(f"{problem}{hint} If it is only rare, give it in every info.")
                self._warn(f"key {key}", problem + (hint or others))
        self._awaited = any(f"key {key}" not in self._warned for key in unseen)

    def _has_improved(self, statistics: Statistics) -> bool:
        """A game's mean return says nothing of that, since it may be zero-sum."""
        if (
            any(len(spec.agents) > 1 for spec in self._envs.specs.values())
            or len(self._buffers) > 1
        ):
            return True
        returns = (row["eprewmean"] for row in self._counters.history)
        first = next((each for each in returns if not math.isnan(each)), math.nan)
        return statistics["eprewmean"] > first + 0.2 * abs(first)

    def _lasts(self, symptom: str, present: bool, updates: int) -> bool:
        self._streaks[symptom] = self._streaks.get(symptom, 0) + 1 if present else 0
        return self._streaks[symptom] >= updates

    def _warn(self, symptom: str, message: str) -> None:
        if symptom not in self._warned:
            self._warned.add(symptom)
            warnings.warn(message, stacklevel=2)
