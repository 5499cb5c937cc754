"""Trains an agent: logs, checkpoints and a SavedModel go to --log_path.

    tfppo-train --env=CartPole-v1 --num_timesteps=1e5 --log_path=runs/cartpole

Settings come from the preset for the environment's family, then from each --flagfile=FILE, then
from flags. The defaults below hold where the preset is silent.
"""

import os
import re
import sys
import time

from tfppo.backend import startup
from tfppo.cli import local_workers, settings
from tfppo.cli.command import command, parse
from tfppo.config import Config, presets
from tfppo.distributed.topology import Topology
from tfppo.training.launch import Launch, join, prepare

_DEFAULT_TIMESTEPS = 1_000_000
#: What baselines logs unless OPENAI_LOG_FORMAT says otherwise, and TensorBoard.
_BASELINES_FORMATS = "stdout,log,csv,tensorboard"


@command
def main(arguments: list[str]) -> int:
    local_workers.follow_launcher()
    config = read_settings(arguments)
    launch = prepare(None, config, join(config))
    config = launch.envs.config
    if config.num_workers > launch.cluster.size:  # The settings are sound. Now for the real thing.
        launch.envs.close()
        resolved = f"--log_path={config.log_path}", f"--num_workers={config.num_workers}"
        return local_workers.run([*arguments, *resolved], config.num_workers)
    if config.num_timesteps is None:
        launch.envs.config = config.replace(num_timesteps=_DEFAULT_TIMESTEPS)
    train(launch)
    return 0


def train(launch: Launch) -> None:
    startup.import_tensorflow()
    from tfppo.agent import PPO
    from tfppo.evaluation import rendering as watching

    def say(message: str) -> None:
        if launch.cluster.rank == 0:
            print(message, file=sys.stderr, flush=True)

    with PPO(launch) as agent:
        config, size = agent.config, agent.cluster.size
        start = f"Resuming at step {agent.timesteps:,}" if launch.resumed else "Training"
        workers = f", {size} workers" if size > 1 else ""
        about = f"{config.env}, preset {config.preset}, seed {config.seed}{workers}"
        say(f"{start}: {about}, in {config.log_path}")
        try:
            agent.learn()
        except (KeyboardInterrupt, SystemExit):
            say(f"Interrupted. To go on: tfppo-train --resume --log_path={config.log_path}")
            raise
        why = "Reached --stop_at_return" if agent.counters.on_target else "Done"
        say(f"{why} after {agent.timesteps:,} steps. The policy is in {config.log_path}/export.")
        if config.play and agent.envs.source and agent.cluster.rank == 0:
            for episode in watching.play(agent.envs.source, config, agent.side, deterministic=True):
                print(f"episode_rew={episode.reward:g}", flush=True)


def read_settings(arguments: list[str]) -> Config:
    """The user's settings, with the environment variables that baselines reads."""
    config, arguments = settings.take_flagfiles(arguments)
    defined = settings.define()
    settings.refuse_positional(parse(defined, arguments, __doc__))
    config = config.replace(**settings.given(defined).given)
    formats = os.environ.get("OPENAI_LOG_FORMAT") or (config.alg and _BASELINES_FORMATS)
    if formats and "log_format" not in config.given:
        config = config.replace(log_format=formats)
    if not config.log_path and os.environ.get("OPENAI_LOGDIR"):
        config = config.replace(log_path=os.environ["OPENAI_LOGDIR"])
    topology = Topology.read()  # Other ranks take the name that the chief makes up.
    if not (config.log_path or config.resume or (topology and topology.rank)):
        config = config.replace(log_path=_new_log_path(config))
    return config


def _new_log_path(config: Config) -> str:
    env = config.env or presets.load(config.preset or "default").env or "run"
    name = re.sub(r"[^\w.-]", "_", env)
    return os.path.join("runs", f"{name}-{time.strftime('%Y%m%d_%H%M%S')}_{os.getpid()}")


if __name__ == "__main__":
    sys.exit(main())
