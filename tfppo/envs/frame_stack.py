"""TimeStep stacking, for any kind of environment and any way of stepping it."""

import copy

import numpy as np

from tfppo.envs.time_step import TimeStep


class FrameStack:
    """A time step whose observations are the last few of another's, oldest first."""

    def __init__(self, single: TimeStep) -> None:
        spec = single.spec
        self._single, self.time_step = single, copy.copy(single)
        self._names = [leaf.name for leaf in spec.observation_leaves + spec.critic_leaves]
        self.time_step.inputs, self.time_step.final = (
            arrays | {k: np.stack([arrays[k]] * spec.frame_stack, axis=1) for k in self._names}
            for arrays in (single.inputs, single.final)
        )

    def push(self, stepped: np.ndarray | bool) -> None:
        single = self._single
        ended, acting = single.ended & stepped, single.acting & stepped
        for name in self._names:
            stack, final = self.time_step.inputs[name], self.time_step.final[name]
            final[ended, :-1], final[ended, -1] = stack[ended, 1:], single.final[name][ended]
            stack[acting, :-1], stack[acting, -1] = stack[acting, 1:], single.inputs[name][acting]
            stack[acting & single.first] = single.inputs[name][acting & single.first, None]
