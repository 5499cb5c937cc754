"""Takes the state of an agent's collector, learners and other parts, and puts it back."""

import warnings
from typing import Any

from tfppo.build import Training
from tfppo.checkpoint import weights
from tfppo.checkpoint.state import TrainState, WorkerState
from tfppo.config import stored
from tfppo.errors import UsageError
from tfppo.launch import Request


def worker_state(training: Training) -> WorkerState:
    """What this worker has that the others do not."""
    references, learners = training.references, training.learners
    return WorkerState(
        collector=training.collector.state(),
        minibatches={name: each.rng.bit_generator.state for name, each in learners.items()},
        rate_factors={name: each.rate_factor for name, each in learners.items()},
        multipliers={k: x.multipliers.state() for k, x in learners.items() if x.multipliers},
        references=references.memory() if references else {},
        callbacks=training.callbacks.state(),
    )


def shared_state(training: Training) -> dict[str, Any]:
    """What all workers have in common, beside the policies and their optimisers."""
    state = {}
    if training.references:
        state["references"] = training.references.state()
    if training.opponents:
        state["opponents"] = training.opponents.get_state()
    return state


def restore(training: Training, state: TrainState, rank: int, request: Request) -> None:
    """Restores all but the policies' weights. A rank that the run did not have starts afresh."""
    saved, own = state.config, state.workers[rank % len(state.workers)]
    is_new, same_copies = rank >= len(state.workers), saved.num_env == training.envs.num_env
    if bool(training.opponents) != ("opponents" in state.parts):
        raise UsageError("`opponent` cannot be set or unset on resuming. Use `load_path`.")
    if training.opponents:
        training.opponents.set_state(state.parts["opponents"])
    if training.references:
        memory = own["references"] if same_copies else {}
        training.references.restore(state.parts["references"], memory)
    for name, learner in training.learners.items():
        weights.restore_trainable(learner.policy, weights.entry_of(state, name))
        learner.restore(state.optimizers[name])
        learner.rate_factor = own["rate_factors"][name]
        if learner.multipliers:
            learner.multipliers.restore(own["multipliers"][name])
        if not is_new:
            learner.rng.bit_generator.state = own["minibatches"][name]
    if not (is_new or (same_copies and training.collector.restore(own["collector"]))):
        warnings.warn(
            "The environments could not be restored in mid-episode, so they start fresh "
            "episodes. The run will differ from an uninterrupted one.",
            stacklevel=2,
        )
    # Naming other callbacks in the setting, or passing none, drops the run's on purpose.
    # A copy of all the run's settings names none by choice.
    named, is_copy = request.config.given.get("callbacks"), stored.is_record(request.config.given)
    dropped = request.callbacks == [] or named not in (None, saved.callbacks)
    dropped |= named == () and not is_copy
    training.callbacks.restore(own["callbacks"], may_lack=dropped)
