"""The job of one run of a grid: finds what the run still lacks, then trains and evaluates it."""

import dataclasses
import re
from pathlib import Path

from tfppo.errors import UsageError
from tfppo.experiments import flags, manifest
from tfppo.experiments.cells import EVALUATOR, Cell
from tfppo.experiments.manifest import Change, Manifest
from tfppo.experiments.sources import Sources
from tfppo.jobs.protocol import JobFailed
from tfppo.jobs.worker import run_program
from tfppo.storage import files

OUTPUT, EVALUATION, PROGRESS = "output.log", "evaluation.json", "progress.csv"
_RESERVED = (manifest.NAME, OUTPUT, EVALUATION, PROGRESS, "config.flags", "metadata.json")
_LOGS = ("*monitor.csv", "progress.*")
_FIX = "Move it away, or choose another --out."
#: The games by which a run of a game is scored, unless the grid says how many.
_GAMES = 100


@dataclasses.dataclass(frozen=True)
class Needs:
    """What is left to do for one run.

    Attributes:
        earlier: The run's manifest, unless it has nothing to show and so may start anew.
        train: The run is new, unfinished or to be extended, or it lacks its `save_path`.
        conflicts: What keeps the run in its directory from being reused.
    """

    earlier: Manifest | None
    train: bool
    evaluate: bool
    conflicts: list[str]


def needs(cell: Cell, sources: Sources, against_random: bool) -> Needs:
    """Writes nothing, and raises if a file of the user's is in the way of the work."""
    run = cell.path
    earlier = manifest.read(run)
    if _results(run):
        earlier = earlier or _unrecorded(cell)
    elif not (earlier and earlier.finished):
        earlier = None
    found = Needs(None, train=True, evaluate=False, conflicts=[])
    if earlier:
        finished = earlier.finished and bool(_metadata(run).get("finished", True))
        changes = manifest.changes(earlier, cell.given, manifest.settings_of(run))
        conflicts = [f"{name} has changed" for name in sources.changed_since(earlier.sources)]
        conflicts += [str(each) for each in changes if not _may_resume(each, cell, finished)]
        unsaved = cell.model and earlier.model != str(cell.model)
        train = bool(changes or unsaved or not finished)
        found = Needs(earlier, train, bool(_due_scoring(cell, earlier, against_random)), conflicts)
    if found.train or found.evaluate:
        _require_destinations(cell)
    return found


def complete(cell: Cell, sources: Sources, against_random: bool, cores: int) -> None:
    """Does what `cell` still lacks, or raises `JobFailed`."""
    sources.require_unedited()
    run = cell.path
    run.mkdir(parents=True, exist_ok=True)
    with files.locked(run / ".grid.lock", f"Another process is still working on {run}."):
        lacking = needs(cell, sources, against_random)  # Again: it may have waited for hours.
        if lacking.conflicts:
            raise JobFailed(f"{'; '.join(lacking.conflicts)}.")
        record = lacking.earlier
        if lacking.train or record is None:
            record = _train(cell, record, sources, cores)
        if scoring := _due_scoring(cell, record, against_random):
            output = run_program(cell.evaluation_command(scoring), run / OUTPUT)
            if not (results := re.findall(r'^\{.*"mean_return".*\}', output, re.MULTILINE)):
                raise JobFailed("The evaluation printed no JSON with a mean_return.")
            record = record.write(run, scoring=[])
            files.write_text(run / EVALUATION, results[-1] + "\n")
            record.write(run, scoring=scoring)


def _train(cell: Cell, earlier: Manifest | None, sources: Sources, cores: int) -> Manifest:
    """Records the request first, so that even a run that is killed has its settings on record."""
    run, logs = cell.path, _results(cell.path)
    request = (earlier or Manifest([], {})).write(
        run,
        flags=cell.flags,
        given=cell.given,
        sources=sources.added_to(earlier.sources if earlier else {}),
        finished=False,
    )
    try:
        run_program(cell.training_command(cores), run / OUTPUT)
    except JobFailed:
        if earlier and _results(run) == logs:  # The trainer refused, and changed nothing.
            earlier.write(run)
        raise
    if _results(run) != logs or (earlier and not earlier.finished):
        (run / EVALUATION).unlink(missing_ok=True)
    preset = request.preset or manifest.preset_of(manifest.settings_of(run))
    return request.write(run, preset=preset, model=cell.model and str(cell.model), finished=True)


def _due_scoring(cell: Cell, record: Manifest, against_random: bool) -> list[str]:
    """The flags of the evaluation that the run lacks, if any.

    The training return of a game may say nothing of skill, so a game is always evaluated.
    """
    run, grid = cell.path, cell.grid
    is_ours = grid.evaluator == EVALUATOR
    is_game = is_ours and (against_random or _plays_itself(run))
    if not (episodes := grid.eval_episodes or _GAMES * is_game):
        return []
    scoring = [f"--episodes={episodes}", *["--opponent=random"] * (is_ours and against_random)]
    result = manifest.read_json(run / EVALUATION)
    done = record.scoring
    if done is None and not is_game:
        done = [f"--episodes={result.get('episodes')}"]
    return [] if result and done == scoring else scoring


def _plays_itself(run: Path) -> bool:
    if opponent := manifest.settings_of(run).get("opponent"):
        return opponent == "pool"
    path = run / PROGRESS
    return path.is_file() and _start(path).count(b"eprewmean/") > 1  # A column per agent.


def _may_resume(change: Change, cell: Cell, finished: bool) -> bool:
    """Whether the trainer, on resuming, makes the run into the one that the grid asks for."""
    if not cell.given.get(change.name):
        return False  # On resuming, a setting that is not given keeps its old value.
    if change.name == "num_timesteps":
        known = change.before.isdecimal() and change.now.isdecimal()
        return known and int(change.now) > int(change.before)
    return change.name in ("microbatch_size", "memory_budget") and not finished


def _unrecorded(cell: Cell) -> Manifest:
    """For a run that has logs but no manifest, the flags with which tfppo-train was called."""
    if not ((cell.path / OUTPUT).exists() or manifest.settings_of(cell.path)):
        raise UsageError(f"{cell.path} holds logs that tfppo did not write. {_FIX}")
    command = _metadata(cell.path).get("command")
    arguments = list(map(str, command[1:])) if isinstance(command, list) else cell.flags
    arguments = arguments[2:] if "".join(arguments[1:2]).startswith("--env_workers") else arguments
    return Manifest(arguments, flags.of_command(arguments), preset={}, finished=False)


def _metadata(run: Path) -> dict[str, object]:
    return manifest.read_json(run / "metadata.json")


def _results(run: Path) -> dict[Path, tuple[int, int]]:
    """The size and time of each log and checkpoint."""
    folders = [run, *filter(Path.is_dir, files.listing(run))]
    paths = [x for folder in folders for name in _LOGS for x in files.listing(folder, name)]
    paths += files.listing(run / "checkpoints", "*.ckpt")
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def _require_destinations(cell: Cell) -> None:
    run = cell.path

    def is_a_line_of_the_output(path: Path) -> bool:
        return (run / OUTPUT).is_file() and path.read_bytes().strip() in (run / OUTPUT).read_bytes()

    files.require_writable(run / manifest.NAME, lambda _: bool(manifest.read(run)), _FIX)
    files.require_writable(run / OUTPUT, lambda path: _start(path).startswith(b"$ "), _FIX)
    files.require_writable(run / EVALUATION, is_a_line_of_the_output, _FIX)
    if cell.model and cell.model.parent == run and cell.model.name.lower() in _RESERVED:
        raise UsageError(f"`save_path` would replace {cell.model}. Choose another file name.")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(2**20)
