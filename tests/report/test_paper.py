"""The figures and tables for a paper."""

import re
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from tfppo.report import Options, page, write_report
from tfppo.report.figures import Figures

NAME = r"[a]*_b & 5% $x^2$ #{~}\ <i>|--"


def test_figures_are_a_column_wide(write_run, tmp_path, monkeypatch):
    monkeypatch.setattr("tfppo.report.figures.Figures.overview", lambda *_: b"")
    run, options = write_run("$\\oops$--><b>-0", [1, 2]), Options(format="pdf,svg")
    write_report([run], tmp_path, options=options)
    pdf = (tmp_path / "curves.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)  # 3.25 inches of 72 points.
    assert b"/Type3" not in pdf
    assert ElementTree.parse(tmp_path / "curves.svg").getroot().get("width") == "234pt"
    assert "not updated: curves.pdf, curves.svg" in write_report([run], tmp_path)


@pytest.mark.quick("curves", "aggregates")
@pytest.mark.parametrize("name", ["curves", "aggregates", "profiles", "efficiency"])
def test_long_names_stay_on_the_page(write_run, compared, monkeypatch, name):
    envs, variants = ["BreakoutNoFrameskip-v4", "E"], ["_a", "lr=0.0001, value_network=copy" * 2]
    for env in envs:
        for variant in variants:
            write_run(f"{variant}-0", [1, len(variant)], env)
    measured = []

    def measure(figure, *_, **__):
        figure.draw_without_rendering()
        measured.append((figure.get_tightbbox().extents, figure.get_size_inches()))

    monkeypatch.setattr(Figure, "savefig", measure)
    Figures(compared()).for_print(name, "pdf", 3.25)
    (((*lowest, right, top), size),) = measured
    assert min(lowest) >= 0
    assert right <= size[0] == 3.25
    assert top <= size[1]


def test_no_two_of_28_variants_look_alike(write_run, compared):
    for variant in range(28):
        write_run(f"{variant}-0", [1])
    assert len(set(map(str, Figures(compared()).looks.values()))) == 28


def test_names_are_escaped():
    section = page.Section("Title", "Text", ["Name", "95%"], [[NAME, "-1.5 to 2"]], numeric=(1,))
    latex = page.latex(section).decode().splitlines()
    assert [" ".join(line.split()) for line in latex[4:7]] == [
        r"Name & 95\% \\",
        r"\midrule",
        r"[a]*\_b \& 5\% \$x\^{}2\$ \#\{\textasciitilde{}\}\textbackslash{} "
        r"\ensuremath{<}i\ensuremath{>}|-- & $-$1.5 to 2 \\",
    ]
    assert page.markdown([section], []).decode().splitlines()[6] == (
        r"| \[a\]\*\_b &amp; 5% \$x^2\$ #{\~}\\ &lt;i&gt;\|-- | -1.5 to 2 |"
    )
