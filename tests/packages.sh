#!/bin/sh
# Installs, on Debian, the system packages that the tests need and any that are named.
#   tests/packages.sh [PACKAGE...]
set -eu

pygobject_build="gcc libc6-dev pkg-config libcairo2-dev libgirepository1.0-dev"
tray="gir1.2-gtk-3.0 gir1.2-webkit2-4.1"
driven="xvfb xauth openbox trayer xdotool x11-utils dbus imagemagick chromium-headless-shell
fonts-dejavu-core tmux dunst desktop-file-utils git iproute2 openssh-client openssh-server"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

named=$*
set --
for package in $pygobject_build $tray $driven $named; do
    state=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
    [ "$state" = installed ] || set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

echo "Installing system packages for the tests with apt: $*" >&2
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@"
