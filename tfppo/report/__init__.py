"""Reports on runs: statistics, figures and one page. Nothing here uses TensorFlow.

Importing this package, and its checks, needs no extra. Writing a report needs the compare extra.
"""

import importlib.util
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tfppo.errors import missing_extra
from tfppo.report import manifest
from tfppo.report.options import Options


def require_extra() -> None:
    """Raises unless the packages that write a report are installed."""
    if not all(map(importlib.util.find_spec, ["jinja2", "matplotlib", "scipy", "tabulate"])):
        raise missing_extra("A report", "compare")


def check_report(out: Path, options: Options, envs: Collection[str]) -> None:
    """Raises for what would stop a report on these environments, before they are trained."""
    require_extra()
    options.check_environments(envs)
    options.check_spelling()
    manifest.check(out, options.essential_files)


def write_report(
    paths: Iterable[Path],
    out: Path,
    *,
    options: Options | None = None,
    failed: Mapping[Path, str] | None = None,
) -> str:
    """Writes a report on the runs under `paths` into `out`, and returns its tables as plain text.

    `failed` has the directories of runs that are known to have failed, each with the cause.
    """
    require_extra()
    from tfppo.report import runs_report

    return runs_report.write(paths, Path(out), options or Options(), failed or {})
