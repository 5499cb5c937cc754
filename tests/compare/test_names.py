import io
import sys

from matplotlib import font_manager

from tfppo.compare import run_grid, terminal
from tfppo.compare.labels import Labels
from tfppo.compare.report import write_report


def test_long_names_stay_whole():
    name = "lr=1e-4,gamma=0.99,value_network=copy," + "x" * 40
    lines = Labels(["E"], [name]).wrapped(name, 28).split("\n")
    assert "".join(lines) == name
    assert max(map(len, lines)) == 28


def test_a_name_that_no_font_has_is_numbered_and_explained(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    labels = Labels(["E"], ["café", "基线"])
    assert [labels.wrapped(name, 28) for name in ("café", "基线")] == ["café", "variant 2"]
    assert "variant 2 is 基线" in labels.warnings()[0]


def test_an_installed_font_fills_in(monkeypatch):
    stix = font_manager.findfont("STIXGeneral")  # It comes with Matplotlib, and has this letter.
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [stix])
    labels = Labels(["E"], ["の"])
    assert (labels.fonts, labels.wrapped("の", 28)) == (["DejaVu Sans", "STIXGeneral"], "の")


def test_columns_line_up_under_wide_characters(write_run, tmp_path, blank_figures):
    text = write_report([write_run("基线-0", [1]), write_run("base-0", [1])], tmp_path)
    assert len({terminal.width(line) for line in text.split("\n")[1:4]}) == 1


def test_a_cp1252_terminal(grid, tmp_path, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    run_grid(grid(variants={"é基": []}))
    print(write_report([tmp_path], tmp_path))
    assert "E é\\u57fa-0 finished" in stream.buffer.getvalue().decode("cp1252")
    assert "é基" in (tmp_path / "summary.csv").read_text(encoding="utf-8")
