"""Several actors as one, each for its own lanes."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfppo.backend.programs import Arrays
from tfppo.envs.spec import Spec
from tfppo.rollouts.actor import WANTED, Actor


class Lineup:
    """An `Actor`. Copy i of the game faces `actors[choice[i]]`, and all draw from its `rng`."""

    def __init__(
        self, actors: Sequence[Actor], choice: np.ndarray, spec: Spec, rng: np.random.Generator
    ) -> None:
        self._actors, self._choice, self.spec, self.rng = actors, choice, spec, rng
        self.state_sizes = actors[0].state_sizes

    def refresh(self) -> None:
        """Whoever changes an actor's weights refreshes it."""

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        wanted, leaves = inputs[WANTED], self.spec.actions.leaves
        chosen = np.resize(self._choice.repeat(len(self.spec.agents)), len(wanted))
        outputs = {x.name: np.zeros((len(wanted), *x.shape), x.space.dtype) for x in leaves}
        for i in range(len(self.state_sizes)):
            outputs[f"next_state_{i}"] = inputs[f"state_{i}"].copy()
        for index in np.unique(chosen[wanted]):
            actor, rows = self._actors[index], np.flatnonzero(wanted & (chosen == index))
            actor.rng = self.rng
            decided = actor.decide({name: x[rows] for name, x in inputs.items()}, deterministic)
            for name, values in outputs.items():
                values[rows] = decided[name]
        return outputs
