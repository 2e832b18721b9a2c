"""Bundles the page into one file, for tests that reload it: Chromium takes 4 ms for each file.

Only the modules' import paths change. The bundle has no content security policy, so the tests
against a real daemon, and those that visit every view, load the real page.
"""

import json
import re
from urllib.parse import quote

from irrlicht_ui import INDEX

ROOT = INDEX.parent
IMPORT_MAP = re.compile(r'<script type="importmap">(.*?)</script>')


def write_bundle(directory):
    """Write the bundle into `directory`, and return its path."""
    modules = {_get_module_name(file): _encode_module(file) for file in ROOT.rglob("*.js")}
    for name, path in json.loads(IMPORT_MAP.search(INDEX.read_text())[1])["imports"].items():
        modules[name] = modules[_get_module_name(ROOT / path)]
    page = directory / "index.html"
    page.write_text(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Irrlicht</title>'
        f"<style>{_inline_styles(ROOT / 'index.css')}</style>"
        f'<script type="importmap">{json.dumps({"imports": modules})}</script>'
        f'<script type="module">import "main.js";</script><body></body></html>',
        encoding="utf-8",
    )
    return page


def _get_module_name(file):
    return file.resolve().relative_to(ROOT.resolve()).as_posix()


def _encode_module(file):
    def rewrite_import(match):
        return f'from "{_get_module_name(file.parent / match[1])}";'

    source = re.sub(r'from "(\.[^"]+)";', rewrite_import, file.read_text(encoding="utf-8"))
    return f"data:text/javascript;charset=utf-8,{quote(source, safe=' ')}"


def _inline_styles(file):
    def inline_import(match):
        return f"@layer {match[2]} {{{(file.parent / match[1]).read_text(encoding='utf-8')}}}"

    return re.sub(
        r'@import "(.+)" layer\((\w+)\);', inline_import, file.read_text(encoding="utf-8")
    )
