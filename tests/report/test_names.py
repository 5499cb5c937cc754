import io
import sys

from matplotlib import font_manager

from tfppo.report import write_report
from tfppo.report.style import Style


def test_long_names_stay_whole():
    name = "lr=1e-4,gamma=0.99,value_network=copy," + "x" * 40
    lines = Style([name]).wrapped(name, 28).split("\n")
    assert "".join(lines) == name
    assert max(map(len, lines)) == 28


def test_a_name_that_no_font_has_is_numbered_and_explained(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    style = Style(["café", "基线"])
    assert [style.wrapped(name, 28) for name in ("café", "基线")] == ["café", "name 1"]
    assert "name 1 is 基线" in style.warnings[0]


def test_an_installed_font_fills_in(monkeypatch):
    stix = font_manager.findfont("STIXGeneral")  # It comes with Matplotlib, and has this letter.
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [stix])
    style = Style(["の"])
    assert (style.fonts, style.wrapped("の", 28)) == (["DejaVu Sans", "STIXGeneral"], "の")


def test_columns_line_up_under_wide_characters(write_run, tmp_path, blank_figures):
    text = write_report([write_run("基线-0", [1]), write_run("base-0", [1])], tmp_path)
    base, wide = text.split("\n")[2:4]
    assert wide.replace("基线", "base") == base


def test_a_cp1252_terminal(write_run, tmp_path, monkeypatch, blank_figures):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert "é\\u57fa" in write_report([write_run("é基-0", [1])], tmp_path)
    assert "é基" in (tmp_path / "summary.csv").read_text(encoding="utf-8")
