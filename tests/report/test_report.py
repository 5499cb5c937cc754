import base64
import re
import subprocess
import sys

import pytest

from tfppo.cli.report import main


def test_the_command_writes_a_self_contained_page_without_tensorflow(write_run, tmp_path):
    write_run("a-0", [1, 3])
    write_run("a-1", [3, 5])
    script = (
        "import sys; from tfppo.cli import report;"
        "sys.exit(report.main() or 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", script, tmp_path, f"--out={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    # 3 ± 12.706 × 1
    assert re.search(r"Env-v0 +a +2 +3.00 +-9.71 to 15.71 +2.000, 4.000", result.stdout)
    assert "Env-v0,a,2,3,-9.7062" in (tmp_path / "summary.csv").read_text()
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
    assert "'@<script>$\\nonsense$\\x1b[2J,'=1+1,1,-1,," in (tmp_path / "summary.csv").read_text()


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
    ((leader, _, _, estimate, found),) = compared().contests()
    assert (leader, estimate.value, found) == ("b", pytest.approx(chance), verdict)


def test_a_tie_is_listed_once(write_run, compared):
    write_run("a-0", [1])
    write_run("b-0", [1])
    assert [contest[:2] for contest in compared().contests()] == [("a", "b")]


def test_scores_are_normalised_from_untrained_to_best(write_run, compared):
    for env, start, a, b in [("X", 0, 50, 100), ("Y", -500, -100, -400)]:
        write_run("a-0", [start] * 10 + [a] * 100, env)
        write_run("b-0", [start] * 10 + [b] * 100, env)
    write_run("a-0", [7], "OnlyA")
    comparison = compared()
    means = {name: iqm.value for name, iqm in comparison.aggregates["IQM"].items()}
    assert means == pytest.approx({"a": (0.5 + 1) / 2, "b": (1 + 0.25) / 2})
    assert any("OnlyA: not every variant" in warning for warning in comparison.warnings)


def test_only_settings_that_differ_are_listed(write_run, report, capsys):
    write_run("a-0", [1], settings={"seed": 0, "gamma": 0.9, "lr": 1})
    write_run("b-1", [1], settings={"seed": 1, "gamma": 0.9, "lr": 2, "microbatch_size": 32})
    write_run("foreign-0", [1])
    report()
    table = capsys.readouterr().out.partition("Settings that differ\n")[2].partition("\n\n")[0]
    assert [line.split() for line in table.splitlines()] == [
        ["Setting", "a", "b", "Environments"],
        ["lr", "1.0", "2.0", "all"],
        ["microbatch_size", "unset", "32", "all"],
    ]


def test_warnings_about_unlike_runs(write_run, compared):
    for seed in range(5):
        write_run(f"a-{seed}", [1] * 10, settings={"lr": 1, "seed": seed})
    assert not compared().warnings
    write_run("a-5", [1], settings={"lr": 2}, metadata={"finished": True})
    assert compared().warnings == [
        "Env-v0: scores are final, and lengths are 10 to 100 steps.",
        "Env-v0: the runs of a differ in more than their seed: lr.",
    ]


def test_the_mean_curve_ends_with_the_shortest_run(write_run, compared):
    write_run("a-0", [0, 2])
    write_run("a-1", [4, 8, 1000])
    x, mean, low, high = compared().mean_curve("Env-v0", "a", "steps")
    assert (x.tolist(), mean.tolist()) == ([10, 20], [2, 3.5])
    assert (high - low) / 2 == pytest.approx([12.706 * 2, 12.706 * 2.5], abs=0.001)
