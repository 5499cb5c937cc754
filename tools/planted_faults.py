"""Trains runs with one fault each, and healthy ones, and shows what the diagnosis says of them.

    python -m tools.planted_faults WORK [--seed=0] [NAME...]

A run that is in WORK already is only diagnosed again. `tfppo-report WORK` plots the evidence.
"""

import argparse
import warnings
from pathlib import Path

import gymnasium
import numpy as np

import tfppo
from tfppo.logs.diagnosis import diagnose

POLE, PENDULUM, HERE = "CartPole-v1", "Pendulum-v1", "tools.planted_faults"
#: By the cause that should be named: the environment, the steps and the fault.
FAULTS = {
    "Rate too high": (POLE, 6e4, {"lr": 0.3}),
    "Rate too low": (POLE, 6e4, {"lr": 1e-7}),
    "Clip range too tight": (POLE, 6e4, {"cliprange": 0.001}),
    "No rewards": (POLE, 3e4, {"wrappers": f"{HERE}:unpaid"}),
    "Rare rewards": (POLE, 1e5, {"wrappers": f"{HERE}:rare"}),
    "Reward outliers": (POLE, 6e4, {"wrappers": f"{HERE}:spiky", "normalize_rewards": False}),
    "Rewards too large": (POLE, 6e4, {"preset": "ppo2", "reward_scale": 1e3, "log_interval": 1}),
    "Missing observation": (POLE, 1e5, {"wrappers": "tfppo.examples.blind:hide_velocities"}),
    "Collapsed entropy": (POLE, 6e4, {"ent_coef": 0, "policy_gain": 100, "lr": 1e-2}),
    "Too much entropy": (POLE, 6e4, {"ent_coef": 5}),
    "Saturated actions": (PENDULUM, 1e5, {"wrappers": f"{HERE}:narrow", "scale_actions": False}),
    "Horizon too short": (PENDULUM, 1e5, {"gamma": 0.5}),
    "No endings": (f"{HERE}:endless", 1.7e5, {}),
}
#: Rows of docs/scores.md that take little time.
HEALTHY = {
    POLE: 1e5,
    "Acrobot-v1": 3e5,
    PENDULUM: 2e5,
    "Hopper-v5": 1e6,
    "popgym-RepeatPreviousEasy-v0": 1.5e5,
    "mpe/simple_speaker_listener-v4": 1e5,
}


def unpaid(env: gymnasium.Env) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(env, lambda _: 0.0)


def rare(env: gymnasium.Env) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(env, lambda x: x * (env.np_random.random() < 2e-4))


def spiky(env: gymnasium.Env) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(
        env, lambda x: x - 1e5 * (env.np_random.random() < 3e-3)
    )


def narrow(env: gymnasium.Env) -> gymnasium.Env:
    return gymnasium.wrappers.RescaleAction(env, np.float32(0.999), np.float32(1.001))


def endless() -> gymnasium.Env:
    return gymnasium.make(PENDULUM).unwrapped


def causes(run: Path, env: str, steps: float, settings: dict[str, object]) -> list[str]:
    """All that are named at any time during the run."""
    config = tfppo.Config(log_path=run, resume=True, num_timesteps=steps, progress=False, threads=1)
    with warnings.catch_warnings(), tfppo.PPO(env, config.replace(**settings)) as agent:
        warnings.simplefilter("ignore")
        rows = agent.learn().history
    columns = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    so_far = ({name: x[: end + 1] for name, x in columns.items()} for end in range(len(rows)))
    return list(dict.fromkeys(x.cause for log in so_far for x in diagnose(log, agent.config)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    runs = FAULTS | {env: (env, steps, {}) for env, steps in HEALTHY.items()}
    for name in options.names or runs:
        env, steps, settings = runs[name]
        run = options.work / f"{name.replace('/', '_')}-{options.seed}"
        found = causes(run, env, steps, settings | {"seed": options.seed, "vectorizer": "sync"})
        is_right = name in found if name in FAULTS else not found
        print(f"{'right' if is_right else 'WRONG'}  {name}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
