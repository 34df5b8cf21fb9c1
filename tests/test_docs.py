"""Documentation code blocks, doctests, relative links and API page completeness."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import mnarpp as mp

pytestmark = pytest.mark.filterwarnings("ignore::mnarpp.MnarppWarning")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCTEST_MODULES = [
    module.name
    for module in pkgutil.walk_packages(mp.__path__, "mnarpp.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]


def extract_code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", list(filter(extract_code_blocks, PAGES)), ids=lambda page: page.name
)
def test_page_code_blocks_execute_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in extract_code_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace["mp"] is mp


@pytest.mark.parametrize("name", DOCTEST_MODULES)
def test_doctests_pass(name):
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in dir(mp) if not re.search(rf"`(mp\.)?{name}\b", text)]
