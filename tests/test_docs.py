import re
from pathlib import Path

import pytest

import tfppo
from tests.training.playground import tiny
from tools import settings_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def test_the_settings_page_is_up_to_date():
    assert text(ROOT / "docs/settings.md") == settings_page.page()


def test_every_public_name_exists_and_is_in_the_reference():
    for name in tfppo.__all__:
        assert getattr(tfppo, name) is not None
        assert f"`{name}" in text(ROOT / "docs/python.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if page.name not in text(ROOT / "README.md")] == []


EXAMPLES = re.findall(r"(?s)```python\n(.*?)```", text(ROOT / "docs/extending.md"))


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_of_a_part_learns_for_an_update(number, monkeypatch):
    learn, rows = tfppo.PPO.learn, []

    def once(agent, steps):
        rows.extend(learn(agent, 1).history)
        return agent

    monkeypatch.setattr("tfppo.config.presets.load", lambda name: tiny(nsteps=4, nminibatches=1))
    monkeypatch.setattr(tfppo.PPO, "learn", once)
    exec(EXAMPLES[number], {"__name__": "__main__"})
    assert rows[-1]["loss/grad_norm"] > 0
