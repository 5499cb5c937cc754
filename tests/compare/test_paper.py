"""The figures and tables for a paper."""

import re
from xml.etree import ElementTree

import pytest

from tfppo.compare import markup, style
from tfppo.compare.comparison import Comparison
from tfppo.compare.labels import Labels
from tfppo.compare.paper import Paper
from tfppo.compare.report import Options, write_report
from tfppo.compare.runs import read_runs
from tfppo.compare.sections import Section
from tfppo.errors import UsageError

NAME = r"[a]*_b & 5% $x^2$ #{~}\ <i>|--"


def test_figures_are_a_column_wide_and_are_replaced_unless_edited(write_run, tmp_path, monkeypatch):
    monkeypatch.setattr("tfppo.compare.plots.png", lambda *_: b"")
    run, options = write_run("$\\oops$--><b>-0", [1, 2]), Options(format="pdf,svg")
    write_report([run], tmp_path, options=options)
    pdf = (tmp_path / "curves.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)  # 3.25 inches of 72 points.
    assert b"/Type3" not in pdf
    assert ElementTree.parse(tmp_path / "curves.svg").getroot().get("width") == "234pt"
    assert "not updated: curves.pdf, curves.svg" in write_report([run], tmp_path)
    for name, edit in [("svg", b"<!-- Mine -->\n"), ("pdf", b"1 0 obj\n%%EOF\n")]:
        with open(tmp_path / f"curves.{name}", "ab") as file:
            file.write(edit)
        with pytest.raises(UsageError, match=rf"curves\.{name} .* edited"):
            write_report([run], tmp_path, options=options)


@pytest.mark.quick("curves", "aggregates")
@pytest.mark.parametrize("name", ["curves", "aggregates", "profiles", "efficiency"])
def test_long_names_stay_on_the_page(write_run, tmp_path, monkeypatch, name):
    envs, variants = ["BreakoutNoFrameskip-v4", "E"], ["_a", "lr=0.0001, value_network=copy" * 2]
    for env in envs:
        for variant in variants:
            write_run(f"{variant}-0", [1, len(variant)], env)
    comparison = Comparison(read_runs([tmp_path])[0])

    def extent(figure, format, dpi):
        figure.draw_without_rendering()
        return figure.get_tightbbox().extents, figure.get_size_inches()

    monkeypatch.setattr(style, "encoded", extent)
    (*lowest, right, top), size = Paper(comparison, Labels(envs, variants), 3.25).draw(name, "pdf")
    assert min(lowest) >= 0
    assert right <= size[0] == 3.25
    assert top <= size[1]


def test_no_two_of_28_variants_look_alike():
    assert len(set(style.looks(map(str, range(28))).values())) == 28


def test_names_are_escaped():
    section = Section("Title", "Text", ["Name", "95%"], [[NAME, "-1.5 to 2e-05"]], numeric=(1,))
    assert markup.latex(section).splitlines()[4:7] == [
        r"Name & 95\% \\",
        r"\midrule",
        r"{[}a]{*}\_b \& 5\% \$x\textasciicircum{}2\$ \#\{\textasciitilde{}\}\textbackslash{} "
        r"\textless{}i\textgreater{}\textbar{}-{}- & $-1.5$ to $2 \times 10^{-5}$ \\",
    ]
    assert markup.markdown([section], []).splitlines()[4:7] == [
        "| Name | 95% |",
        "| --- | ---: |",
        r"| \[a\]\*\_b &amp; 5% \$x^2\$ #{\~}\\ &lt;i&gt;\|-- | -1.5 to 2e-05 |",
    ]


@pytest.mark.usefixtures("blank_figures")
def test_a_users_notes_and_an_edited_table_are_left_alone(write_run, tmp_path):
    notes, table = tmp_path / "summary.md", tmp_path / "summary.tex"
    notes.write_text("My notes")
    assert "summary.md is not a file that tfppo" in write_report([write_run("a-0", [1])], tmp_path)
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))  # As Git on Windows does.
    write_report([write_run("b-0", [2])], tmp_path)
    table.write_text(table.read_text().replace("& b &", "& Ours &"))
    assert "summary.tex is not a file that tfppo" in write_report([tmp_path], tmp_path)
    assert ("& Ours &" in table.read_text(), notes.read_text()) == (True, "My notes")
