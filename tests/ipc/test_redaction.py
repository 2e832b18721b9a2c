"""Redaction of secrets in each format and quoting, and the text that must stay unchanged."""

import json
import random
import shlex
import string
import time

import pytest

from irrlicht_ipc.redaction import REDACTION_MARKER, redact, redact_arguments, redact_json
from support.secrets import COMMANDS, SENTENCES

SECRET = "Zq81xW7vLm42Tt90Rb55Kd"
QUOTINGS = (
    lambda text: shlex.join(["bash", "-lc", text]),
    lambda text: "sh -c '" + text.replace("'", "'\\''") + "'",
    lambda text: json.dumps({"command": text}),
    repr,
)


def insert_secret(argv, secret=SECRET):
    return [word.replace("§", secret) for word in argv]


@pytest.mark.parametrize("argv", COMMANDS, ids=" ".join)
def test_command_keeps_argument_count(argv):
    words = redact_arguments(insert_secret(argv))
    assert SECRET not in "".join(words)
    assert (len(words), words[0]) == (len(argv), argv[0])
    assert redact_arguments(words) == words
    assert SECRET not in redact(shlex.join(insert_secret(argv)))


@pytest.mark.parametrize("sentence", SENTENCES)
def test_sentence_is_redacted(sentence):
    assert SECRET not in redact(sentence.replace("§", SECRET))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("API_TOKEN='a b' make all", "API_TOKEN='[redacted]' make all"),
        ('bash -c "API_TOKEN=abc npm start"', 'bash -c "API_TOKEN=[redacted] npm start"'),
        ('{"password": "a\\"b", "user": "me"}', '{"password": "[redacted]", "user": "me"}'),
        ("Shall I set DB_PASS=abc?", "Shall I set DB_PASS=[redacted]?"),
        ("htpasswd -nb me abc > users", "htpasswd -nb me [redacted] > users"),
        ("htpasswd -bc users me abc && ls", "htpasswd -bc users me [redacted] && ls"),
        ("smbclient -U me%abc //nas/a", "smbclient -U me%[redacted] //nas/a"),
        ("KEY=hunter make", "KEY=[redacted] make"),
        ("İİİ my password is swordfish.", "İİİ my password is [redacted]."),
        ("bash -c 'TOKEN='\"'\"'cut in the mid…", "bash -c 'TOKEN='\"'\"'[redacted]"),
    ],
)
def test_only_secret_is_replaced(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "node --max-old-space-size=4096 server.js --port 3000",
        "llm --max-tokens 500 --tokenizer=bpe --author=me max_tokens=100",
        "docker run -p 80:80 -u 1000:1000 task-runner-of-a-long-name",
        "ssh -p 22 git@example.com",
        "curl http://localhost:8080/@scope/name",
        "curl http://localhost:$PORT/@scope/name",
        "curl http://[::1]:8080/@scope/name",
        "npm_config_registry_mirror=1 PWD=/home/me chrome --password-store=basic",
        "Which token is it? The tests pass: all 12.",
        "claude --resume 27f74c52-61e0-48c0-a6e8-756d75b014eb",
        "git checkout e71f04d9c1b2a3f4e5d6c7b8a9f0e1d2c3b4a5f6 feature/sk-1234-fix-the-login-page",
        'TOKEN=$GITHUB_TOKEN API_KEY="$(pass show api)" USE_AUTH=true make',
        'grep "password=" settings.py',
        '{"password": "", "user": "me"}',
        "The password is wrong, and the token is expired. Use bearer authentication.",
        "Add a password reset page; SyntaxError: Unexpected token '<'",
        "def login(password: str): return sorted(rows, key=len)",
        "cd /code/sk-admin-dashboard && git switch sk-proj-billing-v2 xapp-Storefront",
        "env PWD=/home/x OLDPWD=/home; cd x;PWD=/home/x PWD=$HOME pwd=$(pwd) PWD=C:/x",
        "zip -r out.zip src && unzip -p out.zip && gzip -P x && 7z a -p out.7z",
        "primary_key=id key=value KEY=VALUE KEY=~/.ssh/id Key=Name key=user_2024_profile",
        "openssl req -key server1.pem -keyout a.pem --key tls2024.pem",
        "htpasswd -c .htpasswd me && ldapsearch -x -W -b dc=example && smbclient -U me //nas/a",
        "gh pr create --body Ready && gh secret list && robot 12:30",
        "docker login --password-stdin && psql --no-password shop",
    ],
)
def test_non_secret_is_unchanged(text):
    assert redact(text) == text
    assert redact_arguments(text.split()) == tuple(text.split())


def test_json_keys_and_lists_are_redacted():
    value = {"env": {"DB_PASSWORD": "x"}, "argv": ["a", "--token", "y"], "cwd": "/token=1", "n": 1}
    expected = {
        "env": {"DB_PASSWORD": REDACTION_MARKER},
        "argv": ["a", "--token", REDACTION_MARKER],
        "cwd": "/token=1",
        "n": 1,
    }
    assert redact_json(value) == expected


@pytest.mark.parametrize("seed", range(5))
def test_quoting_does_not_hide_secret(seed):
    rng = random.Random(seed)
    for _ in range(400):
        secret = "".join(rng.choices(string.ascii_letters + string.digits, k=24)) + "7"
        text = shlex.join(insert_secret(rng.choice(COMMANDS), secret))
        if rng.random() < 0.5:
            value = shlex.quote(f"a{''.join(rng.choices('$!#*@:/=% é', k=3))}{secret}")
            text = rng.choice(["API_TOKEN={} run", "run --password {} -v"]).format(value)
        for quoting in rng.choices(QUOTINGS, k=rng.randrange(3)):
            text = quoting(text)
        redacted = redact(text)
        assert secret[-12:] not in redacted, text
        assert redact(redacted) == redacted, text


@pytest.mark.parametrize("seed", range(5))
def test_redaction_is_idempotent(seed):
    rng = random.Random(seed)
    pieces = [
        *"\"'\\ =:@/\n;`[]İ\ud800",
        REDACTION_MARKER,
        "://",
        " is ",
        "-u",
        "-p",
        "mysql ",
        "Bearer ",
    ]
    pieces += ["--token", "password", "API_KEY", "ghp_", "eyJ", "Cookie: ", "a", SECRET]
    for _ in range(1000):
        argv = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(3)]
        words = redact_arguments(argv)
        assert len(words) == len(argv)
        assert redact_arguments(words) == words


@pytest.mark.parametrize("piece", ["token=", "token='", "a://b:", "-u", "eyJ", "mysql ", "\\"])
def test_long_repetitive_text_terminates(piece):
    assert redact(f"secret={SECRET} password{piece * 20_000}").startswith(
        f"secret={REDACTION_MARKER}"
    )


@pytest.mark.parametrize(
    "piece",
    [
        *("KEY=", "key=a", ";Pwd={", "pwd='", "bot1", "1:AA", "sk-admin-a-", "zip -", "ldap "),
        *("htpasswd -b ", "smb -U", "secret set ", "openssl passwd -1 ", "--from-literal="),
    ],
)
def test_time_is_linear_in_length(piece):
    def measure_time_s(count):
        started_at = time.process_time()
        redact(piece * count)
        return time.process_time() - started_at

    redact(piece)  # compiles the rules
    assert measure_time_s(8000) < 24 * max(measure_time_s(1000), 0.005)


def test_identifiers_are_kept():
    name = f"ghp_{SECRET}"
    record = dict.fromkeys(("cwd", "project", "session_id"), name)
    assert redact_json(record) == record
    assert (
        redact(f"cd /{name} && TOKEN=abc make", [name])
        == f"cd /{name} && TOKEN={REDACTION_MARKER} make"
    )


@pytest.mark.parametrize("password", ["k3Jd/9xQ+w==", "/k3Jd9xQ", "k3/Jd/9xQ/"])
def test_url_password_may_contain_slashes(password):
    assert redact(f"psql postgres://app:{password}@db/shop") == (
        f"psql postgres://app:{REDACTION_MARKER}@db/shop"
    )
