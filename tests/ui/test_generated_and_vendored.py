"""The page's generated and vendored files are up to date."""

import runpy
from pathlib import Path

import pytest

from irrlicht_ui import INDEX

CHECKOUT = Path(__file__).parents[2]
PREACT = CHECKOUT / "node_modules/preact"
VENDORED = {
    "preact.js": "dist/preact.mjs",
    "hooks.js": "hooks/dist/hooks.mjs",
    "LICENSE": "LICENSE",
}


def test_generated_types_are_current():
    generator = runpy.run_path(str(CHECKOUT / "ui/generate_types.py"))
    is_current = generator["TARGET"].read_text() == generator["generate_declarations"]()
    assert is_current, "run `python ui/generate_types.py`"


@pytest.mark.skipif(not PREACT.exists(), reason="needs Preact's package: run `npm ci`")
@pytest.mark.parametrize(("copy", "original"), VENDORED.items())
def test_vendored_preact_is_unmodified(copy, original):
    vendored = INDEX.parent / "vendor/preact" / copy
    assert vendored.read_bytes() == (PREACT / original).read_bytes()
