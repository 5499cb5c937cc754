"""rejax's PPO on gymnax, compiled whole. It logs nothing, and its evaluation is left out."""

from pathlib import Path
from typing import Any

import jax
import rejax

from tools.benchmark.probes.stopwatch import Stopwatch
from tools.benchmark.recipe import Recipe


def speed(_: Path, recipe: dict[str, Any], seconds: float, warmup: int) -> dict[str, float]:
    algorithm = _build(Recipe(**recipe))
    iterate = jax.jit(algorithm.train_iteration)
    state = algorithm.init_state(jax.random.PRNGKey(0))
    stopwatch = Stopwatch(seconds, warmup)
    while not stopwatch.finished:
        state = jax.block_until_ready(iterate(state))
        stopwatch.lap(state.global_step)
    return stopwatch.reading()


def _build(recipe: Recipe) -> rejax.PPO:
    return rejax.PPO.create(
        env=recipe.env.partition("/")[2],
        num_envs=recipe.num_env,
        num_steps=recipe.nsteps,
        num_minibatches=recipe.nminibatches or recipe.rows // recipe.minibatch_size,
        num_epochs=recipe.noptepochs,
        learning_rate=recipe.lr,
        ent_coef=recipe.ent_coef,
        max_grad_norm=recipe.max_grad_norm,
        agent_kwargs={
            "activation": recipe.activation,
            "hidden_layer_sizes": [recipe.num_hidden] * recipe.num_layers,
        },
    )
