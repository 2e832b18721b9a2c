"""Links between the pages lead somewhere, and the README reaches every page."""

import re
from pathlib import Path

import pytest

from system.real_agents import table

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def list_anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_exists(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []


def test_the_readme_links_to_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", table.TABLE_BUILDERS, ids=lambda page: page.name)
def test_generated_table_is_current(page):
    rows = table.TABLE_BUILDERS[page]()
    assert any("Qwen Code" in row for row in rows)
    assert table.format_table(rows) in page.read_text()
