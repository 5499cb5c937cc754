"""Records an evaluation's episodes as demonstrations. docs/warm_starts.md has the format."""

import collections
import contextlib
import zipfile
from pathlib import Path

import numpy as np

from tfppo.envs.spaces import Leaf
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.storage import files

#: The array that tells our recordings from a user's own data.
MARK = "recorded_by_tfppo"

Row = dict[str, np.ndarray | np.float32 | bool]


def array_name(leaf: Leaf, root: str) -> str:
    """`observations` for a lone leaf, and `observations/camera` for one of several."""
    path = () if leaf.name in ("observation", "action") else leaf.path
    return "/".join(map(str, (root, *path)))


def _is_recording(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{MARK}.npy" in archive.namelist()
    return False


class Recording:
    """Each agent's trajectory becomes an episode, with a row per decision."""

    def __init__(self, envs: VecEnv, path: Path) -> None:
        if path.suffix.lower() != ".npz":
            raise UsageError(f"A recording needs a file name that ends in .npz, not {path}.")
        files.require_writable(path, _is_recording, "Name another file to record to.")
        if len(envs.time_steps) > 1:
            raise UsageError(f"A recording takes one policy, not {', '.join(envs.time_steps)}.")
        self._path, (self._step,) = path, envs.time_steps.values()
        self._step.spec.refuse_sets("A recording")
        self._open: dict[int, list[Row]] = collections.defaultdict(list)
        self._rows: list[Row] = []

    def note_decisions(self, running: np.ndarray | None, seat: str | None) -> None:
        """Before a step of the `running` copies, for the agent in the `seat` or for all."""
        agents = self._step.spec.agents
        lanes = np.resize([seat in (None, agent) for agent in agents], self._step.lanes)
        lanes &= True if running is None else running.repeat(len(agents))
        for lane in np.flatnonzero(lanes & self._step.active).tolist():
            if self._step.first[lane]:
                self._open[lane].clear()
            self._open[lane].append(_row(self._step, lane))

    def note_outcomes(self) -> None:
        step = self._step
        for lane, rows in self._open.items():
            if rows:
                rows[-1]["rewards"] += step.reward[lane]
            if rows and step.ended[lane]:
                rows[-1]["terminations"] = bool(step.terminated[lane])
                rows[-1]["truncations"] = not step.terminated[lane]
                self._rows += rows
                rows.clear()

    def write(self) -> None:
        if not self._rows:
            raise UsageError("There is nothing to record: the policy never had a turn.")
        arrays = {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}
        with files.replacing(self._path) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays, **{MARK: np.array(True)})


def _row(step: TimeStep, lane: int) -> Row:
    spec, row = step.spec, {}
    for leaf in spec.observation_leaves:
        seen = step.inputs[leaf.name][lane]
        row[array_name(leaf, "observations")] = seen[-1] if spec.frame_stack > 1 else seen
    row |= {array_name(x, "infos"): step.inputs[x.name][lane] for x in spec.info_leaves}
    row |= {array_name(x, "actions"): step.action[x.name][lane] for x in spec.actions.leaves}
    row |= {"action_masks": step.mask[lane]} if spec.mask_size else {}
    row |= {"agent_ids": lane % len(spec.agents)} if len(spec.agents) > 1 else {}
    row |= {"episode_starts": step.first[lane], "terminations": False, "truncations": False}
    return {name: np.array(x) for name, x in row.items()} | {"rewards": np.float32(0)}
