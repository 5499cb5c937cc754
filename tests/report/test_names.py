import io
import sys

from matplotlib import font_manager

from tfppo.report import style, write_report


def test_long_names_stay_whole():
    name = "lr=1e-4,gamma=0.99,value_network=copy," + "x" * 40
    lines = style.wrapped(name, 28).split("\n")
    assert "".join(lines) == name
    assert max(map(len, lines)) == 28


def test_a_letter_that_no_font_has_is_spelled_out(monkeypatch):
    fonts = {name: font_manager.findfont(name) for name in ("DejaVu Sans", "STIXGeneral")}
    monkeypatch.setattr(style, "_FONTS", fonts)  # Both come with Matplotlib. The second has の.
    assert style.wrapped("café の基", 28) == "café の\\u57fa"


def test_columns_line_up_under_wide_characters(write_run, tmp_path, blank_figures):
    text = write_report([write_run("基线-0", [1]), write_run("base-0", [1])], tmp_path)
    base, wide = text.split("\n")[2:4]
    assert wide.replace("基线", "base") == base


def test_a_cp1252_terminal(write_run, tmp_path, monkeypatch, blank_figures):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert "é\\u57fa" in write_report([write_run("é基-0", [1])], tmp_path)
    assert "é基" in (tmp_path / "summary.csv").read_text(encoding="utf-8")
