import json
from pathlib import Path

import pytest

from irrlicht_ipc import formatting

EXAMPLES = json.loads((Path(__file__).parents[1] / "format_examples.json").read_text())
"""By formatter name: lists of arguments that end in the expected text. The page uses them too."""
FORMATTERS = {
    "size": formatting.format_size,
    "duration": formatting.format_duration,
    "count": formatting.format_count,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_shared_examples(name):
    for *arguments, expected in EXAMPLES[name]:
        assert FORMATTERS[name](*arguments) == expected


def test_plural_of_noun_ending_in_s():
    assert formatting.format_count(2, "process") == "2 processes"
