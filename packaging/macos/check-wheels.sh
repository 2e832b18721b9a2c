#!/bin/sh
# Fails if either kind of Mac would need a compiler for the pinned libraries. It runs anywhere.
set -eu
cd -- "$(dirname -- "$0")/../.."

for machine in x86_64 aarch64; do
    # proxy-tools has no wheel, and is pure Python. zeroconf has no wheel for Intel Macs, and its
    # build falls back to pure Python if its C extensions do not compile.
    MACOSX_DEPLOYMENT_TARGET=13.0 uv pip compile --quiet --system-certs pyproject.toml \
        --constraint constraints.txt --python-platform "$machine-apple-darwin" \
        --python-version "$(cat .python-version)" \
        --only-binary :all: --no-binary proxy-tools --no-binary zeroconf \
        --extra advisor --extra mcp --extra otlp --extra push --extra web >/dev/null
done
