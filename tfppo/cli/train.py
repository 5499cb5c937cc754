"""Trains an agent: logs, checkpoints and a SavedModel go to --log_path.

    tfppo-train --env=CartPole-v1 --num_timesteps=1e5 --log_path=runs/cartpole

Settings come from the preset for the environment's family, then from each --flagfile=FILE, then
from flags. The defaults below hold where the preset is silent.
"""

import os
import re
import sys
import time

from tfppo import runtime
from tfppo.cli import settings
from tfppo.cli.command import command, parse
from tfppo.config import Config, presets
from tfppo.runs.launch import prepare

_DEFAULT_TIMESTEPS = 1_000_000


@command
def main(arguments: list[str]) -> None:
    config = read_settings(arguments)
    launch = prepare(None, config)
    if launch.envs.config.num_timesteps is None:
        launch.envs.config = launch.envs.config.replace(num_timesteps=_DEFAULT_TIMESTEPS)

    runtime.import_tensorflow()
    from tfppo.agent import PPO
    from tfppo.runs import watching

    with PPO(launch) as agent:
        config = agent.config
        start = f"Resuming at step {agent.timesteps:,}" if launch.resumed else "Training"
        _say(
            f"{start}: {config.env}, preset {config.preset}, seed {config.seed}, in {config.log_path}"
        )
        try:
            agent.learn()
        except (KeyboardInterrupt, SystemExit):
            _say(f"Interrupted. To go on: tfppo-train --resume --log_path={config.log_path}")
            raise
        _say(f"Done after {agent.timesteps:,} steps. The policy is in {config.log_path}/export.")
        if config.play and agent.envs.source:
            for episode in watching.play(agent.envs.source, config, agent.side, deterministic=True):
                print(f"episode_rew={episode.reward:g}", flush=True)


def read_settings(arguments: list[str]) -> Config:
    """The user's settings, with the environment variables that baselines reads."""
    config, arguments = settings.take_flagfiles(arguments)
    defined = settings.define()
    settings.refuse_positional(parse(defined, arguments, __doc__))
    config = config.replace(**settings.given(defined).given)
    if "log_format" not in config.given and os.environ.get("OPENAI_LOG_FORMAT"):
        config = config.replace(log_format=os.environ["OPENAI_LOG_FORMAT"])
    if not config.log_path and os.environ.get("OPENAI_LOGDIR"):
        config = config.replace(log_path=os.environ["OPENAI_LOGDIR"])
    if not config.log_path and not config.resume:
        env = config.env or presets.load(config.preset or "default").env or ""
        name = re.sub(r"[^\w.-]", "_", env) + time.strftime("-%Y%m%d-%H%M%S")
        config = config.replace(log_path=os.path.join("runs", name))
    return config


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
