"""Tiny Gymnasium environments whose every number is known, and a way to play them by hand."""

import os
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step and pays it. Episodes end in turn by termination and by truncation."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="alternate"):
        self.length, self.ending = length, ending
        self.array = np.zeros(1, np.float32)  # Overwritten and returned, again and again.
        self.finished = self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.array[0] = 0
        return self.array, {}

    def step(self, action):
        assert self.array[0] < self.length, "stepped after the end"
        self.array += 1
        self.steps += 1
        t = int(self.array[0])
        over = t == self.length
        dies = self.ending == "terminated" or (self.ending == "alternate" and self.finished % 2)
        self.finished += over
        info = {"cost": 10 * t, "pair": np.array([t, -t])}
        return self.array, float(t), bool(over and dies), bool(over and not dies), info


class Copied(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation.copy()


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class PlusOne(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class Walk(gymnasium.Env):
    """A random walk that depends on its seed, its actions and how often it has been reset."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, delay=0.0, remembers=False):
        self.delay, self.remembers, self.resets = delay, remembers, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += self.remembers
        self.place = self.np_random.normal(size=2) + self.resets
        return self.place, {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.place = self.place + self.np_random.normal(size=2) + action
        terminated, truncated = self.np_random.random(2) < 0.1
        info = {"tensorflow": "tensorflow" in sys.modules, "pid": os.getpid()}
        return self.place, self.place[0], terminated, truncated, info


class Faulty(Counter):
    """Goes wrong when it is given action 1."""

    def __init__(self, fault):
        super().__init__(length=1000)
        self.fault = fault

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        match action and self.fault:
            case "raises":
                raise ZeroDivisionError("the simulator broke")
            case "exits":
                os._exit(7)
            case "is killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "stalls":
                time.sleep(600)
            case "hangs in C":
                sum(range(10**10))  # No other thread runs meanwhile.
            case "reward":
                reward = np.nan
            case "observation":
                observation = observation * np.nan
            case "final observation":
                observation, truncated = observation * np.inf, True
            case "extra":
                info["cost"] = np.nan
            case "shape":
                observation = np.zeros(3)
            case "no reward":
                reward = None
            case "late mask":
                info["action_mask"] = np.ones(2)
        return observation, reward, terminated, truncated, info


class Flaky(gymnasium.Env):
    """Six steps that observe and pay their number, with the seed's last digits beside it.

    An episode whose seed `every` divides goes wrong `at` that step, where 0 is the reset. Steps
    wait up to `delay` seconds, by no seed.
    """

    observation_space = spaces.Box(0, 1000, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, fault="raises", at=3, every=4, delay=0.0):
        self.fault, self.at, self.every, self.delay, self.pay = fault, at, every, delay, float
        self.bonus = 0

    def reset(self, *, seed=None, options=None):
        self.seed, self.t = seed, 0
        return self.seen(), {}

    def step(self, action):
        time.sleep(self.delay * os.urandom(1)[0] / 255)
        self.t += 1
        return self.seen(), self.pay(self.t) + self.bonus, self.t == 6, False, {}

    def seen(self):
        match self.t == self.at and self.seed % self.every == 0 and self.fault:
            case "raises":
                raise ZeroDivisionError(f"broke on {self.seed}")
            case "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hangs":
                time.sleep(600)
            case "diverges":
                return np.full(2, np.nan, np.float32)
        return np.array([self.t, self.seed % 1000], np.float32)


class Masked(gymnasium.Env):
    """Only the action numbered `step % 3` is legal, and none at step `stuck`."""

    action_space = spaces.Discrete(3)

    def __init__(self, source, stuck=None):
        self.source, self.stuck = source, stuck
        self.observation_space = spaces.Discrete(9)
        if source == "observation":
            self.observation_space = spaces.Dict(
                step=spaces.Discrete(9), action_mask=spaces.Box(0, 5, (3,), np.int8)
            )
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        return 5 * np.eye(3, dtype=np.int8)[self.t % 3] * (self.t != self.stuck)

    def seen(self):
        if self.source == "observation":
            return {"step": self.t, "action_mask": self.mask()}, {}
        return self.t, {"action_mask": self.mask()} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.seen()

    def step(self, action):
        assert self.mask()[action]
        self.t += 1
        observation, info = self.seen()
        return observation, 0.0, False, self.t == 4, info


def play(envs, steps, seed=0):
    """Plays random legal choices. Returns all that the frames showed, and the episodes."""
    rng, shown, episodes = np.random.default_rng(seed), [], []
    for _ in range(steps):
        for step in envs.time_steps.values():
            step.write_actions(step.spec.actions.arbitrary(step.spec.legal(step.mask), rng))
        episodes += envs.step()
        for step in envs.time_steps.values():
            cut = step.ended & ~step.terminated
            shown.append(step.signals.tolist())
            shown += [array[step.acting].tobytes() for array in step.inputs.values()]
            shown += [array[cut].tobytes() for array in step.final.values()]
    return shown, episodes
