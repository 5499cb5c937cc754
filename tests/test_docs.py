import re
from pathlib import Path

import pytest

import tfppo
from tests import programs
from tests.release.test_programs import PROGRAMS as RELEASED
from tools import settings_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES += [*sorted(ROOT.glob("docs/*.md"))]


def text(path):
    return path.read_text(encoding="utf-8")


def test_the_settings_page_is_up_to_date():
    assert text(ROOT / "docs/settings.md") == settings_page.page()


def test_every_public_name_exists_and_is_in_the_reference():
    shown = re.findall(r"(?m)^::: .*\.(\w+)$", text(ROOT / "docs/api.md"))
    assert sorted(shown) == sorted([*tfppo.__all__, "JaxEnv"])  # `import *` must not need JAX.
    assert all(getattr(tfppo, name).__doc__ for name in tfppo.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", text(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page
        for page in PAGES[1:]
        if page.stem != "index" and page.name not in text(ROOT / "README.md")
    ] == []


#: The programs that train an agent, unless tests/release already runs the same text.
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", text(page)))
    if "PPO(" in code and code not in RELEASED
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_learns_for_an_update(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "import jax" in EXAMPLES[name]:
        pytest.importorskip("jax")
    assert programs.run(EXAMPLES[name], monkeypatch)[-1]["loss/grad_norm"] > 0
