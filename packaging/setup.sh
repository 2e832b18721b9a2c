#!/bin/sh
# Takes Linux or macOS from a clone to a running Irrlicht. Run it again to upgrade.
#
# Hooks and login services store the path of $venv. The new environment is therefore built in
# $staging_venv and then renamed, and the previous one is kept until the new daemon runs.
set -eu

checkout=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
python_version=$(cat "$checkout/.python-version")
prefix=$HOME/.local/share/irrlicht
venv=$prefix/venv
staging_venv=$prefix/venv.new
backup_venv=$prefix/venv.old
uv_venv=$prefix/uv
bin=$HOME/.local/bin
data_home=${XDG_DATA_HOME:-$HOME/.local/share}
desktop_entry=$data_home/applications/irrlicht.desktop
commands="irrlicht irrlicht-hook"

print_step() { printf '==> %s\n' "$*"; }

fail() {
    printf 'setup.sh: %s\n' "$*" >&2
    exit 1
}

run_as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Debian packages ensurepip separately, and the venv module needs it.
is_supported_python() {
    "$1" -c "import ensurepip, sys
sys.exit(sys.version_info < tuple(map(int, '$python_version'.split('.'))))" 2>/dev/null
}

# Sets $python. The last candidates are those that an earlier run fetched.
find_python() {
    for python in python3 "python$python_version" \
        "$prefix/python/cpython-$python_version"*/bin/python3; do
        if is_supported_python "$python"; then return; fi
    done
    return 1
}

# Any version of Python 3 can install uv, including Apple's.
install_uv() {
    if ! python3 -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
        print_step "Installing the system package python3-venv"
        run_as_root apt-get update -qq
        run_as_root apt-get install -qy --no-install-recommends python3-venv
    fi
    python3 -m venv --clear "$uv_venv" || fail "install Python $python_version or uv first."
    "$uv_venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$checkout/constraints.txt" uv
}

fetch_python_with() {
    UV_PYTHON_INSTALL_DIR=$prefix/python "$1" python install --no-bin "$python_version" &&
        find_python
}

fetch_python() {
    print_step "Fetching Python $python_version with uv into $prefix/python"
    # The uv on the PATH may be too old to know this version of Python.
    if command -v uv >/dev/null && fetch_python_with uv; then return; fi
    install_uv
    fetch_python_with "$uv_venv/bin/uv" ||
        fail "uv could not fetch Python $python_version. Put python$python_version on the PATH."
}

check_links() {
    for command in $commands; do
        link=$bin/$command
        if [ -e "$link" ] && [ "$(readlink "$link")" != "$venv/bin/$command" ]; then
            fail "$link belongs to another installation. Remove it, and run this again."
        fi
    done
}

build_staging_venv() {
    print_step "Installing Irrlicht and its libraries for $("$python" -V) in $venv"
    "$python" -m venv --clear --prompt irrlicht "$staging_venv"
    cp "$checkout/constraints.txt" "$staging_venv"
    "$staging_venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$checkout/constraints.txt" "$checkout"
    extras=$("$staging_venv/bin/python" -P -m irrlicht_install.staging list-extras "$venv")
    for extra in $extras; do
        [ "$extra" != gtk ] || continue
        print_step "Installing the $extra extra"
        PIP_QUIET=1 "$staging_venv/bin/irrlicht" extras add "$extra"
    done
    if $gui; then
        print_step "Compiling PyGObject for the tray"
        PIP_QUIET=1 "$staging_venv/bin/irrlicht" extras add gtk ||
            fail "the tray could not be installed. --no-gui installs Irrlicht without it."
    fi
    "$staging_venv/bin/python" -P -m irrlicht_install.staging relocate "$venv"
}

activate_staging_venv() {
    if [ -d "$venv" ]; then
        if $start; then
            # The daemon imports modules while it shuts down, so it stops before they move.
            "$staging_venv/bin/python" -P -m irrlicht_cli daemon stop >/dev/null
        fi
        mv "$venv" "$backup_venv"
    fi
    mv "$staging_venv" "$venv"
}

restore_backup_venv() {
    rm -rf "$venv"
    mv "$backup_venv" "$venv"
}

# The rename commits the upgrade atomically; clean_up deletes the files.
discard_backup_venv() {
    if [ -d "$backup_venv" ]; then mv "$backup_venv" "$staging_venv"; fi
}

clean_up() {
    rm -rf "$staging_venv" "$uv_venv"
    if [ -d "$backup_venv" ]; then
        print_step "The upgrade failed. Restoring the previous installation"
        restore_backup_venv
        if $start; then "$venv/bin/irrlicht" --restart; fi
    fi
}

start_irrlicht() {
    print_step "Starting Irrlicht"
    if "$venv/bin/irrlicht" --restart; then return; fi
    "$venv/bin/irrlicht" daemon start >/dev/null 2>&1 || fail "the daemon did not start."
    print_step "The tray did not start. To see why, run: irrlicht doctor"
}

link_commands() {
    mkdir -p "$bin"
    for command in $commands; do
        print_step "Linking $bin/$command"
        ln -sf "$venv/bin/$command" "$bin/$command"
    done
    case :$PATH: in
    *:"$bin":*) ;;
    *) print_step "$bin is not on your PATH. Add to your shell's profile: export PATH=\"$bin:\$PATH\"" ;;
    esac
}

add_desktop_entry() {
    mkdir -p "$data_home/applications" "$data_home/icons/hicolor/scalable/apps"
    cp "$checkout/packaging/irrlicht.svg" "$data_home/icons/hicolor/scalable/apps"
    {
        grep -v '^Exec=' "$checkout/packaging/linux/irrlicht.desktop"
        printf 'Exec="%s" popover\n' "$venv/bin/irrlicht"
    } >"$desktop_entry"
}

# An upgrade from a shell with no display, such as over SSH, keeps the tray.
had_tray() {
    set -- "$venv"/lib/python*/site-packages/gi
    [ -d "$1" ] || [ -e "$desktop_entry" ]
}

start=true gui=false
if [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ] || had_tray; then gui=true; fi
for option; do
    case $option in
    --no-start) start=false ;;
    --gui) gui=true ;;
    --no-gui) gui=false ;;
    -h | --help)
        echo "Usage: packaging/setup.sh [--no-start] [--gui | --no-gui]"
        echo "Installs Irrlicht in $prefix, links it into $bin and starts it."
        echo "On a terminal, it then offers 'irrlicht install'."
        exit
        ;;
    *) fail "unknown argument: $option. The options are --no-start, --gui and --no-gui." ;;
    esac
done

# From here on, $gui means the Linux tray. The macOS tray needs no additional step.
if [ "$(uname)" = Darwin ]; then
    gui=false
elif ! $gui; then
    print_step "The tray is left out. --gui adds it."
    unset DISPLAY WAYLAND_DISPLAY
fi

check_links
# A backup exists here only if an earlier run was killed before it could restore it.
if [ -d "$backup_venv" ]; then restore_backup_venv; fi
trap clean_up EXIT
trap 'exit 1' HUP INT TERM

find_python || fetch_python
build_staging_venv
activate_staging_venv
link_commands
if $gui; then add_desktop_entry; fi
if $start; then start_irrlicht; fi
discard_backup_venv

if ! $start; then
    print_step "To start this version, run: irrlicht --restart"
fi
if $start && [ -t 0 ] && [ -t 1 ]; then
    print_step "Hooks make the states exact, and login services keep Irrlicht running"
    "$venv/bin/irrlicht" install || print_step "To add them later, run: irrlicht install"
else
    print_step "To add the agents' hooks and start at login, run: irrlicht install"
fi
print_step "Done. With no agent at hand, try: irrlicht demo"
