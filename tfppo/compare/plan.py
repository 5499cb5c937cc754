"""Decides what each run of a grid still needs, and refuses the grid if any run cannot go on."""

from dataclasses import dataclass

from tfppo.compare import destinations, layout, record, reuse
from tfppo.compare.grid import Cell, Grid
from tfppo.errors import UsageError

_LISTED = 5
_RESERVED = {
    layout.COMMAND,
    layout.EVALUATION,
    layout.OUTPUT,
    layout.SETTINGS,
    layout.METADATA,
    layout.PROGRESS,
}


@dataclass(frozen=True)
class Task:
    """What is to be done for one run.

    Attributes:
        train: The run is new, unfinished or to be extended.
        save: It lacks its --save_path, which the trainer writes even for a finished run.
        conflicts: The settings that keep the run in its directory from being reused.
    """

    cell: Cell
    train: bool
    save: bool
    evaluate: bool
    conflicts: list[reuse.Change]


def tasks(grid: Grid) -> list[Task]:
    """The runs that need work. Nothing is written, and any refusal comes from here."""
    every = [task(cell) for cell in grid.cells()]
    if refused := [each for each in every if each.conflicts]:
        raise refusal(refused)
    return [each for each in every if each.train or each.save or each.evaluate]


def task(cell: Cell) -> Task:
    """Raises if a file is in the way of the work."""
    destinations.check_directory(cell.path, writable=False)
    earlier = record.read(cell.path)
    used = layout.results(cell.path)
    finished = bool(earlier and earlier.finished) and not layout.is_unfinished(cell.path)
    changes = reuse.changes(cell, earlier) if used or finished else []
    conflicts = [change for change in changes if not reuse.is_allowed(change, cell, finished)]

    train = bool(changes) or not finished
    saved = earlier.model if earlier else None
    save = bool(cell.model and saved != str(cell.model) and (saved or not cell.model.exists()))
    episodes = cell.grid.eval_episodes
    evaluate = episodes > 0 and (train or _evaluated_episodes(cell) != episodes)
    if train or save or evaluate:
        _check_files(cell, replaces_evaluation=train or evaluate)
    return Task(cell, train, save, evaluate, conflicts)


def refusal(refused: list[Task]) -> UsageError:
    lines = [
        f"  {each.cell.path}: {'; '.join(map(str, each.conflicts[:_LISTED]))}"
        for each in refused[:_LISTED]
    ]
    if len(refused) > _LISTED:
        lines.append(f"  and {len(refused) - _LISTED} more")
    fix = (
        "Give the earlier settings, or train anew under another variant name or --out. "
        "A run is extended only by giving a higher --num_timesteps."
    )
    return UsageError("\n".join(["These runs were trained with other settings:", *lines, fix]))


def _evaluated_episodes(cell: Cell) -> object:
    return layout.read_json(cell.path / layout.EVALUATION).get("episodes")


def _check_files(cell: Cell, replaces_evaluation: bool) -> None:
    run = cell.path
    destinations.check_directory(run)
    destinations.check_file(run / layout.COMMAND, lambda _: record.read(run) is not None)
    destinations.check_file(run / layout.OUTPUT, destinations.is_output)
    if replaces_evaluation:
        destinations.check_file(run / layout.EVALUATION, destinations.is_evaluation)
    if cell.model and cell.model.parent == run and cell.model.name.lower() in _RESERVED:
        raise UsageError(f"--save_path would replace {cell.model}. Choose another file name.")
    marks = (layout.COMMAND, layout.OUTPUT, layout.SETTINGS)
    if layout.results(run) and not any((run / name).exists() for name in marks):
        raise UsageError(
            f"{run} holds logs that tfppo did not write. Move them away, or choose another --out."
        )
