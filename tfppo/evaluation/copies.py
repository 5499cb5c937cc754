"""Opens the copies of an environment that an evaluation plays on."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from tfppo.config import Config
from tfppo.envs.make import open_for_evaluation
from tfppo.envs.recipe import EnvRecipe, SecondCopyError
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vector.serial import SharedInstanceError
from tfppo.errors import UsageError
from tfppo.rollouts.collector import Collector

_MOST_COPIES = 10


@contextlib.contextmanager
def separate_envs(
    recipe: EnvRecipe,
    config: Config,
    copies: int,
    attributes: Mapping[str, Sequence[object]] | None = None,
) -> Iterator[VecEnv]:
    """New copies, seeded apart from those trained on, with `eval_env_kwargs` and `attributes`."""
    # Starting workers pays only for copies that had one each, or that may crash.
    apart = config.env_restarts or (config.env_workers or 0) >= config.num_env > 1
    keeps = apart or config.vectorizer in ("ray", "native", "envpool")
    recipe = recipe.with_kwargs(**config.eval_env_kwargs)
    config = for_evaluation(config).replace(
        num_env=1 if config.single_instance else min(copies, _MOST_COPIES),
        vectorizer=config.vectorizer if keeps and not recipe.kwargs.get("render_mode") else "sync",
    )
    try:
        envs = open_for_evaluation(recipe, config)
    except (SecondCopyError, SharedInstanceError):
        envs = open_for_evaluation(recipe, config.replace(num_env=1))
    with contextlib.closing(envs):
        for name, values in (attributes or {}).items():
            envs.set_attr(name, [values[i % len(values)] for i in range(envs.num_env)])
        yield envs


def for_evaluation(config: Config) -> Config:
    """Without what only training needs of an environment."""
    return config.replace(episodic_life=False, extra_keys=(), duration_key=None)


@contextlib.contextmanager
def borrowed_envs(envs: VecEnv, collector: Collector, config: Config) -> Iterator[VecEnv]:
    """The copies trained on. Afterwards their episodes are replayed, or else begin anew."""
    if config.eval_env_kwargs:
        raise UsageError(
            "`eval_env_kwargs` needs a second copy of the environment, and there can be only one. "
            "Evaluate with tfppo-eval once training has ended."
        )
    state = collector.state()
    try:
        with envs.reseeded(config.seeds("evaluation")):
            yield envs
    finally:
        collector.restore(state)


def allows_another_copy(envs: VecEnv) -> bool:
    """Whether a copy can be opened beside those trained on. Where there is only one, it tries."""
    if envs.recipe is None or envs.config.single_instance:
        return False
    if envs.num_env > 1:
        return True
    own = [adapter.env.unwrapped for adapter in getattr(envs.vectorizer, "adapters", ())]
    try:
        with envs.playing():
            another = envs.recipe.make()
    except Exception:
        return False
    if any(another.unwrapped is each for each in own):
        return False
    another.close()
    return True
