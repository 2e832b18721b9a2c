#!/usr/bin/env bash
# Follows one stand-in session through the installed `irrlicht`, in a temporary home.
set -euo pipefail

HOME=$(cd -- "$(mktemp -d /tmp/irrlicht.XXXXXX)" && pwd -P)
export HOME IRRLICHT_HOME=$HOME/state
mkdir -p "$HOME/shop" "$HOME/.claude/projects/shop"
cd "$HOME/shop"
(exec -a claude cat < <(sleep 60)) &
agent=$!
trap 'kill "$agent"; irrlicht daemon stop; rm -rf "$HOME"' EXIT
irrlicht daemon start

write() {
    printf '{"type":"%s","cwd":"%s","timestamp":"%s","message":%s}\n' \
        "$1" "$PWD" "$(date -u +%FT%TZ)" "$2" >>"$HOME/.claude/projects/shop/smoke.jsonl"
}

expect() {
    for _ in $(seq 40); do
        if [[ $(irrlicht rpc sessions.get '{"session_id": "smoke"}' 2>&1) == *"$1"* ]]; then return; fi
        sleep 0.5
    done
    irrlicht ls
    echo "tests/smoke.sh: the session never had $1" >&2
    return 1
}

sleep 2
write user '{"content":"Run the tests"}'
expect '"state": "working"'
expect "\"pid\": $agent"
write assistant '{"id":"a","stop_reason":"end_turn","content":[{"type":"text","text":"Shall I push?"}]}'
expect '"state": "waiting"'
irrlicht ls
