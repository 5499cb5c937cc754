import base64
import csv
import re
import subprocess
import sys

import pytest

from tfppo.cli.report import main
from tfppo.compare.comparison import Comparison, mean_curve
from tfppo.compare.runs import read_runs
from tfppo.compare.sections import sections


@pytest.fixture
def compared(tmp_path):
    return lambda: Comparison(read_runs([tmp_path])[0])


def summary(out):
    with open(out / "summary.csv", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def test_the_command_writes_a_self_contained_page_without_tensorflow(write_run, tmp_path):
    write_run("a-0", [1, 3])
    write_run("a-1", [3, 5])
    script = (
        "import sys; from tfppo.cli import compare, report;"
        "sys.exit(report.main() or 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path, f"--out={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"Env-v0 +a +2 +3.000 +2.000 to 4.000", result.stdout)
    assert summary(tmp_path) == [["Env-v0", "a", "2", "3", "2", "4"]]
    page, png = (tmp_path / "report.html").read_text(), (tmp_path / "curves.png").read_bytes()
    assert png.startswith(b"\x89PNG")
    links = re.findall(r'(?:src|href)="(.*?)"', page)
    assert links == [f"data:image/png;base64,{base64.b64encode(png).decode()}"]
    assert "too few seeds" in page
    assert "too few seeds" in result.stdout


def test_names_stay_text(write_run, tmp_path, capsys):
    env = "@<script>$\\nonsense$\x1b[2J"
    write_run("=1+1-0", [-1], env=env, parent="e", settings={"x": "<script>"})
    write_run("_$\\oops$<img>-0", [2], env=env, parent="e", settings={"x": "1"})
    assert main([str(tmp_path), f"--out={tmp_path}"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<img>" not in page
    assert "\x1b" not in capsys.readouterr().out
    assert summary(tmp_path)[0] == ["'@<script>$\\nonsense$\\x1b[2J", "'=1+1", "1", "-1", "", ""]


@pytest.mark.usefixtures("blank_figures")
def test_evaluation_scores(write_run, tmp_path, capsys):
    (write_run("a-0", [1]) / "evaluation.json").write_text('{"mean_return": 42.5}')
    write_run("a-1", [2])
    assert main([str(tmp_path), f"--out={tmp_path}", "--score=evaluation"]) == 0
    assert summary(tmp_path) == [["Env-v0", "a", "1", "42.5", "", ""]]
    assert "a-1 is left out" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "message"), [("absent", "does not exist"), (".", "no runs")])
def test_a_wrong_path(tmp_path, capsys, name, message):
    assert main([str(tmp_path / name), f"--out={tmp_path}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("a", "b", "chance", "verdict"),
    [
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], 1, "b is better"),
        ([1, 3, 5, 7, 9], [2, 4, 6, 8, 10], 15 / 25, "no clear difference"),
        ([1, 2, 3, 4], [6, 7, 8, 9, 10], 1, "too few seeds to tell"),
    ],
)
def test_verdicts(write_run, compared, a, b, chance, verdict):
    for variant, scores in {"a": a, "b": b}.items():
        for seed, score in enumerate(scores):
            write_run(f"{variant}-{seed}", [score])
    (contest,) = compared().contests()
    assert (contest.leader, contest.verdict) == ("b", verdict)
    assert contest.probability.value == pytest.approx(chance)


def test_scores_are_normalised_from_untrained_to_best(write_run, compared):
    for env, start, a, b in [("X", 0, 50, 100), ("Y", -500, -100, -400)]:
        write_run("a-0", [start] * 10 + [a] * 100, env)
        write_run("b-0", [start] * 10 + [b] * 100, env)
    write_run("a-0", [7], "OnlyA")
    comparison = compared()
    means = {name: iqm.value for name, iqm in comparison.interquartile_means().items()}
    assert means == pytest.approx({"a": (0.5 + 1) / 2, "b": (1 + 0.25) / 2})
    assert any("OnlyA: not every variant" in warning for warning in comparison.warnings())


def test_only_settings_that_differ_are_listed(write_run, compared):
    write_run("a-0", [1], settings={"seed": 0, "gamma": 0.9, "lr": 1})
    write_run("b-1", [1], settings={"seed": 1, "gamma": 0.9, "lr": 2, "microbatch_size": 32})
    write_run("foreign-0", [1])
    table = sections(compared(), "training")[-1]
    assert table.header == ["Setting", "a", "b", "Environments"]
    assert table.rows == [["lr", "1.0", "2.0", "all"], ["microbatch_size", "unset", "32", "all"]]


def test_warnings_about_unlike_runs(write_run, compared):
    runs = [write_run(f"a-{seed}", [1] * 10, settings={"lr": 1, "seed": seed}) for seed in range(5)]
    (runs[0] / "metadata.json").write_text('{"finished": true}')
    assert not list(compared().warnings())
    (write_run("a-5", [1], settings={"lr": 2}) / "metadata.json").write_text("{}")
    assert list(compared().warnings()) == [
        "Env-v0: scored although unfinished: a-5.",
        "Env-v0: runs are scored at different lengths, from 10 steps (a-5) to 100 (a-4).",
        "Env-v0: the runs of a differ in more than their seed: lr.",
    ]


def test_the_mean_curve_ends_with_the_shortest_run(write_run, compared):
    write_run("a-0", [0, 2])
    write_run("a-1", [4, 8, 1000])
    x, mean, low, high = mean_curve(compared().runs, "steps")
    assert (x[0], mean[0]) == (10, 2)
    assert (x[-1], mean[-1], low[-1], high[-1]) == (20, 3.5, 1, 6)
