"""The daemon's entry point. It avoids loading modules that its libraries import needlessly."""

import importlib
import sys

UNUSED_IMPORTS = frozendict(
    {
        "trio": {"idna", "ssl"},
        "genai_prices": {"genai_prices.update_prices"},  # with asyncio and an HTTP client
    }
)
"""By library. Together they would add 7 MiB. Every other import stays eager, because a lazy import
can fail when memory or descriptors run out, which is when the daemon has to stop a process."""


def import_libraries() -> None:
    """Import each library of `UNUSED_IMPORTS`, with its imports of those modules made lazy."""
    unused_modules = set[str]().union(*UNUSED_IMPORTS.values())
    sys.set_lazy_imports_filter(lambda _importer, name, _fromlist: name in unused_modules)
    sys.set_lazy_imports("all")
    for library in UNUSED_IMPORTS:
        importlib.import_module(library)
    sys.set_lazy_imports("normal")
    sys.set_lazy_imports_filter(None)


import_libraries()

from irrlicht_daemon.main import main  # noqa: E402

main()
