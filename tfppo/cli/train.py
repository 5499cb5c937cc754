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
from tfppo.config import Config, presets
from tfppo.config.settings import DEFAULT_TIMESTEPS
from tfppo.distributed.topology import Topology
from tfppo.envs.make import preset_for
from tfppo.errors import Error
from tfppo.launch import Launch, Request, join, prepare

#: What baselines logs unless OPENAI_LOG_FORMAT says otherwise, and TensorBoard.
_BASELINES_FORMATS = "stdout,log,csv,tensorboard"


@command
def main(arguments: list[str]) -> int:
    config = read_settings(arguments)
    launch = prepare(Request(config), join(config))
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
    from tfppo.parts import Parts

    def note(message: str) -> None:
        if launch.cluster.rank == 0:
            say(message)

    config, size = launch.config, launch.cluster.size
    start = "Training"
    if launch.resumed:
        start = f"Resuming at step {launch.resumed.counters['timesteps']:,}"
    workers = f", {size} workers" if size > 1 else ""
    try:
        with PPO._from_launch(launch, Parts()) as agent:
            about = f"{config.env}, preset {config.preset}, seed {config.seed}{workers}"
            note(f"{start}: {about}, in {config.log_path}")
            agent.learn()
    except (KeyboardInterrupt, SystemExit):
        if os.path.exists(os.path.join(str(config.log_path), "config.flags")):
            note(f"Interrupted. To go on: tfppo-train --resume --log_path={config.log_path}")
        raise
    config, recipe = agent.config, agent.envs.recipe
    has_reached = agent.counters.has_reached(config.stop_at_return)
    why = "Reached --stop_at_return" if has_reached else "Done"
    note(f"{why} after {agent.timesteps:,} steps. The policy is in {config.log_path}/export.")
    if config.play and recipe and agent.cluster.rank == 0:
        deterministic = config.alg != "ppo2"  # baselines samples.
        for episode in rendering.play(recipe, config, agent.player, deterministic):
            print(f"episode_rew={episode.reward:g}", flush=True)


def read_settings(arguments: list[str]) -> Config:
    """The user's settings, with the environment variables that baselines reads."""
    flagfiles, arguments = settings.find_flagfiles(arguments)
    defaults = _preset(flagfiles, arguments) if asks_for_help(arguments) else None
    typed = settings.given(parse(settings.table(defaults=defaults), arguments, __doc__))
    config = settings.merged(flagfiles, typed)
    formats = os.environ.get("OPENAI_LOG_FORMAT") or (config.alg and _BASELINES_FORMATS)
    if formats and "log_format" not in config.given:
        config = config.replace(log_format=formats)
    if not config.log_path and os.environ.get("OPENAI_LOGDIR"):
        config = config.replace(log_path=os.environ["OPENAI_LOGDIR"])
    topology = Topology.read()  # Other ranks take the name that the chief makes up.
    if not (config.log_path or config.resume or (topology and topology.rank)):
        config = config.replace(log_path=_new_log_path(config))
    return config


def _preset(flagfiles: list[str], arguments: list[str]) -> Config | None:
    """The preset that the other arguments would choose, if they choose one."""
    with contextlib.suppress(Error):
        defined = parse(settings.table(), [x for x in arguments if not asks_for_help([x])], __doc__)
        config = settings.merged(flagfiles, settings.given(defined))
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
