"""Trains an agent: logs, checkpoints and a SavedModel go to --log_path.

    tfppo-train --env=CartPole-v1 --num_timesteps=1e5 --log_path=runs/cartpole

Settings come from the preset for the environment's family, then from each --flagfile=FILE, then
from flags. With --env or --preset, the defaults below are those of the preset that applies.
"""

import contextlib
import os
import re
import sys
import time

from tfppo.backend import startup
from tfppo.cli import local_workers, settings
from tfppo.cli.command import asks_for_help, command, parse, say
from tfppo.config import Config, presets, stored
from tfppo.config.settings import DEFAULT_TIMESTEPS, SETTINGS
from tfppo.distributed.topology import Topology
from tfppo.envs.make import preset_for
from tfppo.errors import Error
from tfppo.training.launch import Launch, join, prepare

#: What baselines logs unless OPENAI_LOG_FORMAT says otherwise, and TensorBoard.
_BASELINES_FORMATS = "stdout,log,csv,tensorboard"


@command
def main(arguments: list[str]) -> int:
    local_workers.follow_launcher()
    config = read_settings(arguments)
    launch = prepare(None, config, join(config))
    config = launch.config
    if config.num_workers > launch.cluster.size:  # The settings are sound. Now for the real thing.
        launch.close()
        resolved = f"--log_path={config.log_path}", f"--num_workers={config.num_workers}"
        return local_workers.run([*arguments, *resolved], config.num_workers)
    if config.num_timesteps is None:
        launch.config = config.replace(num_timesteps=DEFAULT_TIMESTEPS)
    train(launch)
    return 0


def train(launch: Launch) -> None:
    startup.import_tensorflow(lean=True)
    from tfppo.agent import PPO
    from tfppo.evaluation import rendering

    def note(message: str) -> None:
        if launch.cluster.rank == 0:
            say(message)

    with PPO(launch) as agent:
        config, size, recipe = agent.config, agent.cluster.size, agent.envs.recipe
        start = f"Resuming at step {agent.timesteps:,}" if launch.resumed else "Training"
        workers = f", {size} workers" if size > 1 else ""
        about = f"{config.env}, preset {config.preset}, seed {config.seed}{workers}"
        note(f"{start}: {about}, in {config.log_path}")
        try:
            agent.learn()
        except (KeyboardInterrupt, SystemExit, BrokenPipeError):
            note(f"Interrupted. To go on: tfppo-train --resume --log_path={config.log_path}")
            raise
        reached = agent.counters.has_reached(agent.config.stop_at_return)
        why = "Reached --stop_at_return" if reached else "Done"
        note(f"{why} after {agent.timesteps:,} steps. The policy is in {config.log_path}/export.")
    if config.play and recipe and agent.cluster.rank == 0:
        deterministic = config.alg != "ppo2"  # baselines samples.
        for episode in rendering.play(recipe, config, agent.contestant, deterministic):
            print(f"episode_rew={episode.reward:g}", flush=True)


def read_settings(arguments: list[str]) -> Config:
    """The user's settings, with the environment variables that baselines reads."""
    from_files, arguments = settings.take_flagfiles(arguments)
    defined = settings.define(
        defaults=_preset(from_files, arguments) if asks_for_help(arguments) else None
    )
    settings.refuse_positional(parse(defined, arguments, __doc__))
    typed = settings.given(defined)
    if typed.safe_mode:  # A flagfile may be a stranger's too.
        stored.vet_code(from_files, SETTINGS.keys() - typed.given.keys(), "A flagfile", True)
        from_files = Config(
            **{k: v for k, v in from_files.given.items() if not SETTINGS[k].per_launch}
        )
    config = from_files.replace(**typed.given)
    formats = os.environ.get("OPENAI_LOG_FORMAT") or (config.alg and _BASELINES_FORMATS)
    if formats and "log_format" not in config.given:
        config = config.replace(log_format=formats)
    if not config.log_path and os.environ.get("OPENAI_LOGDIR"):
        config = config.replace(log_path=os.environ["OPENAI_LOGDIR"])
    topology = Topology.read()  # Other ranks take the name that the chief makes up.
    if not (config.log_path or config.resume or (topology and topology.rank)):
        config = config.replace(log_path=_new_log_path(config))
    return config


def _preset(from_files: Config, arguments: list[str]) -> Config | None:
    """The preset that the other arguments would choose, if they choose one."""
    defined = settings.define()
    with contextlib.suppress(Error):
        parse(defined, [each for each in arguments if not asks_for_help([each])], __doc__)
        config = from_files.replace(**settings.given(defined).given)
        if (config.env and not config.safe_mode) or config.preset or config.alg or config.env_type:
            name = preset_for(config)
            return presets.load(name).replace(preset=name)
    return None


def _new_log_path(config: Config) -> str:
    env = config.env or presets.load(config.preset or "default").env or "run"
    name = re.sub(r"[^\w.-]", "_", env)[:100]
    return os.path.join("runs", f"{name}-{time.strftime('%Y%m%d_%H%M%S')}_{os.getpid()}")


if __name__ == "__main__":
    sys.exit(main())
