"""Holds tfppo's lanes and messages against what the official client saw and sent."""

import base64
import collections
import contextlib
import json
from pathlib import Path

import numpy as np

from tfppo import Config
from tfppo.envs.make import make_envs
from tfppo.envs.time_step import TimeStep
from tfppo.envs.unity import messages
from tools.unity import watch


def require_same_sight(build: Path, official: dict) -> collections.Counter:
    """Plays `build` as official.py did. Returns how many decisions and endings were compared."""
    kwargs = {"probe_steps": 0, "max_agents": 40, "parameters": {"bonus": 0.5}}
    counts, members, returns = collections.Counter(), {}, collections.Counter()
    with contextlib.closing(make_envs(f"unity/{build}", Config(env_kwargs=kwargs))) as envs:
        envs.reset()
        (lanes,), episodes = envs.vectorizer.lanes, []
        for number, reports in enumerate(official["steps"], start=1):
            ended, asked = [], 0
            for report in reports:
                key, reward = (report["behavior"], report["id"]), report["reward"]
                reward += report["group_reward"]
                is_new, member = key not in members, members.get(key) or lanes.living[key]
                step, lane, members[key] = member.slot.step, member.slot.lane, member
                returns[key] += 0 if is_new else reward
                # The dead of a group stay on, and get what the group earns later.
                stays = report["ending"] == "terminated" and report["group"]
                if not (is_new or stays):
                    np.testing.assert_allclose(step.reward[lane], reward, atol=1e-5)
                    assert step.ended[lane] == bool(report["ending"])
                    assert step.terminated[lane] == (report["ending"] == "terminated")
                if report["ending"] == "truncated":
                    _require_close(_sensors(step, step.final, lane), report["sensors"])
                if report["ending"]:
                    ended.append(returns.pop(key))
                    del members[key]
                else:
                    assert (step.first[lane], step.acting[lane]) == (is_new, True)
                    assert step.mask[lane].tolist() == report["legal"]
                    _require_close(seen := _sensors(step, step.inputs, lane), report["sensors"])
                    _act(step, lane, seen)
                    asked += 1
                counts[report["ending"] or "decisions"] += 1
            assert asked == sum(step.active.sum() for step in envs.time_steps.values())
            np.testing.assert_allclose(sorted(x.reward for x in episodes), sorted(ended), atol=1e-5)
            if number == watch.CHANGE:
                envs.set_attr("bonus", 2)
            if number < len(official["steps"]):
                episodes = envs.step()
        ours, theirs = envs.statistics(), official["statistics"]
        assert ours.keys() == {f"info/{name}" for name in theirs}
        np.testing.assert_allclose([ours[f"info/{x}"] for x in theirs], list(theirs.values()))
    return counts


def _sensors(step: TimeStep, arrays: dict, lane: int) -> list[np.ndarray]:
    """In the official client's form: pictures between 0 and 1, and lists at their full length."""
    leaves = [x for x in step.spec.observation_leaves if x.space.dtype != bool]
    sensors = []
    for leaf, shape in zip(leaves, step.spec.sensors, strict=True):
        values, padded = arrays[leaf.name][lane][: shape[0]], np.zeros(shape, np.float32)
        padded[: len(values)] = values / np.float32(255 if values.dtype == np.uint8 else 1)
        sensors.append(padded)
    return sensors


def _require_close(sensors: list[np.ndarray], digests: list[list[float]]) -> None:
    for ours, theirs in zip(watch.digest(sensors), digests, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def _act(step: TimeStep, lane: int, sensors: list[np.ndarray]) -> None:
    actions = step.spec.actions
    continuous, discrete = watch.act(sensors, step.mask[lane], actions.size, actions.counts)
    for array in step.action.values():
        array[lane] = continuous if array.dtype.kind == "f" else discrete


def require_same_orders(ours: str, official: str) -> int:
    """Compares two recordings of a player, and returns the number of exchanges."""
    pairs = list(zip(ours.splitlines(), official.splitlines(), strict=True))
    for pair in pairs:
        mine, theirs = ([base64.b64decode(x) for x in json.loads(line)] for line in pair)
        assert mine[0] == theirs[0], "The player has said something else."
        assert _comparable(mine[1]) == _comparable(theirs[1])
    return len(pairs)


def _comparable(data: bytes) -> tuple:
    """Without the seed, the order of a map, and the analytics that the official client sends."""
    message = messages.Message.FromString(data)
    message.DiscardUnknownFields()
    orders, message.input.welcome.seed = message.input.orders, 0
    wanted = messages.ENGINE, messages.PARAMETERS
    channels = [list(messages.unpack(orders.side_channel, each)) for each in wanted]
    actions = {each.name: each.value for each in orders.behaviors}
    return message.header, message.input.welcome, orders.command, actions, channels
