"""The job of one run of a grid: finds what the run still lacks, then trains and evaluates it."""

import re
from pathlib import Path

from tfppo.errors import UsageError
from tfppo.experiments import flags, manifest
from tfppo.experiments.cells import EVALUATOR, Cell
from tfppo.experiments.manifest import Manifest
from tfppo.experiments.sources import Sources
from tfppo.jobs.protocol import JobFailed
from tfppo.jobs.worker import run_program
from tfppo.storage import files
from tfppo.storage.text import read_json

OUTPUT, EVALUATION, PROGRESS = "output.log", "evaluation.json", "progress.csv"
_RESERVED = (manifest.NAME, OUTPUT, EVALUATION, PROGRESS, "config.flags", "metadata.json")
_LOGS = ("*monitor.csv", "progress.*")
_FIX = "Move it away, or choose another --out."
#: The games by which a run of a game is scored, unless the grid says how many.
_GAMES = 100


def needs_work(cell: Cell, sources: Sources, against_random: bool) -> bool:
    """Writes nothing. Refuses a run that cannot be reused, and a file of the user's in the way."""
    record, is_trained = _earlier(cell, sources)
    if is_trained and not _due_scoring(cell, record, against_random):
        return False
    run = cell.path

    def is_a_line_of_the_output(path: Path) -> bool:
        return (run / OUTPUT).is_file() and path.read_bytes().strip() in (run / OUTPUT).read_bytes()

    files.require_writable(run / manifest.NAME, lambda _: bool(manifest.read(run)), _FIX)
    files.require_writable(run / OUTPUT, lambda path: _start(path).startswith(b"$ "), _FIX)
    files.require_writable(run / EVALUATION, is_a_line_of_the_output, _FIX)
    if cell.model and cell.model.parent == run and cell.model.name.lower() in _RESERVED:
        raise UsageError(f"`save_path` would replace {cell.model}. Choose another file name.")
    return True


def complete(cell: Cell, sources: Sources, against_random: bool, cores: int) -> None:
    """Does what `cell` still lacks, or raises `JobFailed`."""
    sources.require_unedited()
    run = cell.path
    run.mkdir(parents=True, exist_ok=True)
    with files.locked(run / ".grid.lock", f"Another process is still working on {run}."):
        needs_work(cell, sources, against_random)  # Again: it may have waited for hours.
        record, is_trained = _earlier(cell, sources)
        if not is_trained:
            record = _train(cell, record, sources, cores)
        if scoring := _due_scoring(cell, record, against_random):
            output = run_program(cell.evaluation_command(scoring), run / OUTPUT)
            if not (results := re.findall(r'^\{.*"mean_return".*\}', output, re.MULTILINE)):
                raise JobFailed("The evaluation printed no JSON with a mean_return.")
            record = record.write(run, scoring=[])
            files.write_text(run / EVALUATION, results[-1] + "\n")
            record.write(run, scoring=scoring)


def _earlier(cell: Cell, sources: Sources) -> tuple[Manifest, bool]:
    """The run's manifest, and whether it is trained as asked. One with nothing to show is new."""
    run, settings = cell.path, manifest.settings_of(cell.path)
    record, metadata = manifest.read(run), read_json(run / "metadata.json")
    if not (_results(run) or (record and record.finished)):
        return Manifest([], {}), False
    if record is None:  # Release 0.1 wrote one only at the end. The trainer knows its flags too.
        if not ((run / OUTPUT).exists() or settings):
            raise UsageError(f"{run} holds logs that tfppo did not write. {_FIX}")
        words = list(map(str, metadata["command"][1:])) if "command" in metadata else cell.flags
        words = words[2:] if "".join(words[1:2]).startswith("--env_workers") else words
        record = Manifest(words, flags.of_command(words), preset={}, finished=False)
    finished = record.finished and bool(metadata.get("finished", True))
    changes = manifest.changes(record, cell.given, settings)
    conflicts = sources.changed_since(record.sources)
    for name, (old, new) in changes.items():
        are_steps = name == "num_timesteps" and old.isdecimal() and new.isdecimal()
        is_longer = are_steps and int(new) > int(old)
        is_resized = name in ("microbatch_size", "memory_budget") and not finished
        if not (cell.given.get(name) and (is_longer or is_resized)):  # Else the old value stays.
            conflicts.append(f"--{name} was {old[:60] or 'unset'}, now {new[:60] or 'unset'}")
    if conflicts:
        raise UsageError(
            f"A run was trained with other settings or files. {run}: {'; '.join(conflicts[:5])}\n"
            "Restore the earlier ones, or train anew under another variant name or --out. "
            "A run is extended only by giving a higher --num_timesteps."
        )
    return record, finished and not changes and (not cell.model or record.model == str(cell.model))


def _train(cell: Cell, earlier: Manifest, sources: Sources, cores: int) -> Manifest:
    """Records the request first, so that even a run that is killed has its settings on record."""
    run, logs = cell.path, _results(cell.path)
    asked = {"flags": cell.flags, "given": cell.given, "sources": sources.added_to(earlier.sources)}
    request = earlier.write(run, **asked, finished=False)
    try:
        run_program(cell.training_command(cores), run / OUTPUT)
    except JobFailed:
        if earlier.flags and _results(run) == logs:  # The trainer refused, and changed nothing.
            earlier.write(run)
        raise
    if _results(run) != logs or not earlier.finished:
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
    result = read_json(run / EVALUATION)
    done = record.scoring
    if done is None and not is_game:
        done = [f"--episodes={result.get('episodes')}"]
    return [] if result and done == scoring else scoring


def _plays_itself(run: Path) -> bool:
    if opponent := manifest.settings_of(run).get("opponent"):
        return opponent == "pool"
    path = run / PROGRESS
    return path.is_file() and _start(path).count(b"eprewmean/") > 1  # A column per agent.


def _results(run: Path) -> dict[Path, tuple[int, int]]:
    """The size and time of each log and checkpoint."""
    folders = [run, *filter(Path.is_dir, files.listing(run))]
    paths = [x for folder in folders for name in _LOGS for x in files.listing(folder, name)]
    paths += files.listing(run / "checkpoints", "*.ckpt")
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(2**20)
