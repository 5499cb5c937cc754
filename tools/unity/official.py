"""Runs ML-Agents' own package, under its own Python, listening on loopback only.

python official.py learn ARGUMENTS...    # mlagents-learn
python official.py watch BUILD PORT      # Prints what the official client sees, as JSON
"""

import json
import sys

import grpc._server
import numpy as np
import watch
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel import engine_configuration_channel as engine
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

_listen = grpc._server._Server.add_insecure_port
grpc._server._Server.add_insecure_port = lambda server, address: _listen(
    server, address.replace("[::]", "127.0.0.1")
)


def see(build, port):
    """For each step, a list of the agents' reports. It resets twice, as tfppo does."""
    settings, parameters = engine.EngineConfigurationChannel(), EnvironmentParametersChannel()
    statistics = StatsSideChannel()
    channels = [settings, parameters, statistics]
    env = UnityEnvironment(build, base_port=int(port), side_channels=channels)
    settings.set_configuration_parameters(84, 84, 5, 20, -1, 60)  # mlagents-learn's defaults.
    parameters.set_float_parameter("bonus", 0.5)
    env.reset()
    env.reset()
    steps, reports = [], []
    while True:
        asked = False
        for name, spec in env.behavior_specs.items():
            decisions, endings = env.get_steps(name)
            for each in endings.values():
                ending = "truncated" if each.interrupted else "terminated"
                reports.append(_report(name, each) | {"ending": ending})
            actions = []
            for each in decisions.values():
                legal = (~np.concatenate(each.action_mask)).tolist() if each.action_mask else []
                reports.append(_report(name, each) | {"ending": None, "legal": legal})
                actions.append(watch.act(each.obs, legal, *spec.action_spec))
            if actions:
                asked = True
                env.set_actions(name, ActionTuple(*map(np.array, zip(*actions, strict=True))))
        if asked:
            steps, reports = [*steps, reports], []
            if len(steps) == watch.CHANGE:
                parameters.set_float_parameter("bonus", 2)
            if len(steps) > watch.STEPS:
                break
        env.step()
    env.close()
    recorded = statistics.get_and_reset_stats().items()
    summaries = {"AVERAGE": np.mean, "MOST_RECENT": lambda x: x[-1], "SUM": sum}
    totals = {key: summaries[x[0][1].name]([value for value, _ in x]) for key, x in recorded}
    return {"steps": steps, "statistics": totals}


def _report(behavior, step):
    return {
        "behavior": behavior,
        "id": int(step.agent_id),
        "sensors": watch.digest(step.obs),
        "reward": float(step.reward),
        "group": int(step.group_id),
        "group_reward": float(step.group_reward),
    }


if __name__ == "__main__":
    if sys.argv.pop(1) == "watch":
        print(json.dumps(see(*sys.argv[1:])))  # The last line, after what the player prints.
    else:
        from mlagents.trainers import learn

        learn.main()
