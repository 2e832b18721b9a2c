"""Removes secrets from text where it enters, before it is truncated, joined or quoted.

Secrets are detected by key names and known formats, so a bare password among other words is missed.

Every command line and message passes through here. To keep the time linear, a rule is tried only at
the words that contain one of its hints, and it scans a bounded length when it does not match.
"""

import re
import string
from collections.abc import Collection, Iterator, Sequence

REDACTION_MARKER = "[redacted]"
ARGUMENT_SEPARATOR = "\0"
"""Joins the arguments of a command line. No argument contains it, and no secret spans it."""

_MAX_ROUNDS = 8
"""In contrived text, one replacement can create another match."""
_MAX_PREFIX_CHARS = 48
_WORD_BYTES = f"{string.ascii_lowercase}{string.digits}_.-".encode()
_PREFIX = rf"[\w.-]{{0,{_MAX_PREFIX_CHARS}}}?"
_WHITESPACE = r"[ \t\0]{1,8}+"
_QUOTES = r"""["'\\]{0,256}+"""

_NAME_HINTS = "pass pw _pat secret token credential cookie auth sig dsn key"
_PASSWORD = r"pass(?:word|wd|phrase)"
_NAME = (
    rf"(?:{_PASSWORD}|(?<![a-z])pass|(?:db|require|store|key)pass|[_-]pwd?|_pat|secret|token"
    r"|api_keys|credentials?|cookie|authorization"
    r"|(?<![a-z])(?:auth|sig|dsn)|signature|(?:api|access|account|private|secret|signing)key"
    r"|(?<!sort)(?<!cache)(?<!primary)(?<!foreign)(?<!public)(?<!-)[_-]key)"
    r"(?:[_-](?:base|value|id|prod|dev|test|\d{1,2}))?"
)

# A value is bare, or a whole word of a command line, or between two equal runs of quotes and
# backslashes. That covers any depth of shell and JSON quoting. A truncated one ends with its line.
# No group is possessive: early releases of Python 3.11 match those wrongly.
_VALUE_END = r"""["'`\\,;.?)}]{0,64}+(?![^\s\0])"""
_NO_SECRET = rf"(?!(?-i:\$[A-Z_]{{1,64}}|true|false|null|None|True|False){_VALUE_END}|\$[({{])"
_QUOTE = r"""\\{0,15}["']"""
_OPENING = rf"(?!{_QUOTE * 2}[\s,;)}}])(?P<quote>(?:{_QUOTE}){{1,128}}(?!{_QUOTE})|`)(?![\s,;)])"
_CLOSING = rf"(?<!\\)(?P=quote){_QUOTES}(?![^\s\0,;:.?&|)}}\]])"
_VALUE = (
    rf"""(?:{_OPENING}|(?!\\*+["'`]|[=>{{]|\[(?!redacted))){_NO_SECRET}(?P<secret>(?(quote)"""
    rf"(?:(?!{_CLOSING})[^\n\0])+|(?:(?<=\0)[^\0]++|(?:\\ |(?!{_VALUE_END})[^\s\0])+)))"
)
_LOOKS_RANDOM = (
    r"(?=[^\s\0]{0,64}?\d)(?=[^\s\0]{0,64}?[a-z])(?=[^\s\0]{7})"
    r"(?![~./]|[\w/-]{1,64}+\.(?:pem|key|json)\b)"
)
_IS_QUOTED = r"""(?=\\{0,15}["'][^\s"']{6})"""
_NO_PLAIN_WORD = (
    r"(?!(?:[a-z]{1,5}|[a-z]{1,24}(?:ed|ing|ly|ble|al|ent|ect|lid)|hidden|written)"
    rf"{_VALUE_END})"
)
_HAS_RANDOM_RUN = r"(?=[\w+-]{0,40}?(?=[a-z]{0,11}\d)(?=\d{0,11}[a-z])[a-z\d]{12})"
_NO_PATH = r"(?![/~.$%]|[a-z]:[\\/])"
_NO_PLACEHOLDER = rf"(?!(?:val|value){_VALUE_END}|<)"
_ARGUMENT = r"(?: {1,8}+|\0)[^\s\0;|&]{0,256}+"
_HTPASSWD_OPTIONS = r"(?:[ \0]-[a-zA-Z\d]{1,12}+(?:[ \0]\d{1,2}(?=[ \0]))?){1,6}+"
_NO_SCRIPT = r"(?<!-c.)(?<!-[eil]c.)(?<!-c..)(?<!-[eil]c..)"

_KEY_PREFIXES = (
    "sk-ant- sk-proj- sk-or- sk-svcacct- sk-admin- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ ghp_"
    " gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- xoxa- xoxb- xoxp- xoxr- xoxs- xapp- AIza ya29."
    " GOCSPX- pypi-Ag dckr_pat_ dop_v1_ shpat_ lin_api_ tskey- AGE-SECRET-KEY-"
)
_SHORT_KEY_PREFIXES = "sk- npm_ hf_ gsk_ xai- pplx- r8_ sbp_ hvs. SG."
"""Ordinary names have these prefixes too, so a long alphanumeric run must follow."""
_NAME_PART = r"(?:[A-Z]?[a-z]{1,15}+\d{0,2}+|\d{1,4}+)"
_NO_PROJECT_NAME = rf"(?!{_NAME_PART}(?:[_-]{_NAME_PART}){{0,8}}+(?![\w-]))"
"""After a key's prefix. It matches no sequence of plain words, as in `sk-admin-dashboard`."""
_KEY_BOUNDARY = rf"{_PREFIX}(?:(?<![a-zA-Z0-9])|(?<=\\[nt])|(?<=%[23][0-9A-F]))"


def _build_alternation(words: str) -> str:
    return f"(?:{'|'.join(map(re.escape, words.split()))})"


def _build_option_rule(programs: str, option: str) -> tuple[str, str]:
    """Return the rule for `programs` that take a password as the value of `option`."""
    command_prefix = rf"{_build_alternation(programs)}\w{{0,8}}(?=[ \0])[^\n;|&]{{0,256}}?[ \0]"
    return programs, rf"{command_prefix}{_QUOTES}{option}{_VALUE}"


def _require_flag(letter: str) -> str:
    """Return a lookahead for a short option `letter`, alone or in a group such as `-nbB`."""
    return rf"(?=(?:[ \0][-\d]\w{{0,12}}+){{0,8}}?[ \0]-[a-zA-Z\d]{{0,8}}{letter})"


# Each rule is (hints, pattern). The pattern is matched at the start of each word with a hint.
_RULES = (
    (
        "-----begin",
        rf"{_PREFIX}(?P<secret>-----BEGIN [A-Z ]{{0,20}}PRIVATE KEY"
        r"[^\0]*?(?:-----END [A-Z ]{1,40}-----|(?![^\0])))",
    ),
    ("://", r"[\w.-]*+://[^\s\0/:@]{0,256}+:(?P<secret>[^\s\0/]{1,1024})@"),
    (  # A password with a slash, unless that reads as a port and a path.
        "://",
        r"[\w.-]*+://[^\s\0/:@\[]{0,256}+:(?!\d++/|\$)"
        r"(?P<secret>[^\s\0/@]{0,512}+/[^\s\0@]{0,512}+)@",
    ),
    ("://", r"[\w.-]*+://(?P<secret>[\w-]{20,1024}+)@"),
    (
        "hooks.slack.com discord.com discordapp.com hooks.zapier.com webhook.office.com",
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|hooks\.zapier\.com/hooks/catch"
        r"|discord(?:app)?\.com/api(?:/v\d{1,2})?/webhooks"
        rf"|{_PREFIX}webhook\.office\.com/webhookb2)/(?P<secret>[\w/@-]+)",
    ),
    (  # A Telegram bot's token, in a URL or alone.
        "bot tgram :aa",
        r"(?:bot|tgram://|(?=\d{6,12}:AA[\w-]{30}))\d{5,16}+(?::|%3A)(?P<secret>[\w-]{8,}+)",
    ),
    (
        "authorization bearer",
        rf"(?i){_PREFIX}(?:authorization{_QUOTES}[:=] ?{_QUOTES}(?:basic|token|digest|apikey) "
        r"|bearer (?![a-z]{1,16}(?![\w~+/=-])))(?P<secret>[\w.~+/=-]{5,}[\w=])",
    ),
    ("cookie:", r"""(?i)(?:set-)?cookie: ?(?=[\w.-]{1,64}=)(?P<secret>[^"'\n\0]+)"""),
    (  # NAME=several words, as one word of a command line
        _NAME_HINTS,
        rf"(?i)(?:(?<=\0)|(?<=[\s\"'\\](?P<quote>[\"']))){_NO_SCRIPT}{_PREFIX}{_NAME}="
        r"(?![\"'\\\s])"
        rf"{_NO_SECRET}(?P<secret>(?(quote)(?:(?!{_CLOSING})[^\n\0])+|[^\0]++))",
    ),
    (
        _NAME_HINTS,
        rf"(?i)(?:{_PREFIX}{_NAME}(?:=|(?:\\*+[\"']\]?) ?(?::|=>?) ?| :?= (?={_QUOTES}(?<=[\"'])))"
        rf"|(?:{_PREFIX}(?:{_PASSWORD}|authorization)|[\w.-]{{1,{_MAX_PREFIX_CHARS}}}?(?=[_-]|apikey)[_-]?{_NAME}|apikey)"
        rf"(?::|{_WHITESPACE}=){_WHITESPACE}(?!(?:str|string|bytes)\b|[\w.]{{1,64}}[(\[])"
        rf"|(?!--no-)--?{_PREFIX}{_NAME}{_WHITESPACE}(?![-<|&]))"
        rf"(?!{_QUOTES}(?:basic|bearer|token|digest|apikey) ){_VALUE}",
    ),
    (  # in a sentence, or a table of settings
        "pass secret token key",
        rf"(?i){_PREFIX}(?:{_PASSWORD}|secret|token|[_-]key|apikey|(?<=api )key|(?<=access )key)"
        rf"(?: (?:for|of) [^\s\0]{{1,64}}+(?= is))?(?: (?:is|was|to):?| ?[:=])?(?:\*\*)?"
        rf"{_WHITESPACE}(?:{_LOOKS_RANDOM}|(?<!token ){_IS_QUOTED}){_VALUE}",
    ),
    ("pass", rf"(?i){_PASSWORD} (?:(?:for|of) [^\s\0]{{1,64}}+ )?is:? {_NO_PLAIN_WORD}{_VALUE}"),
    ("key", rf"(?i)(?:(?<=[?&])key=|(?<=my )key is ){_LOOKS_RANDOM}{_VALUE}"),
    ("key", rf"KEY={_NO_PATH}(?i:{_NO_PLACEHOLDER}){_VALUE}"),
    ("key", rf"(?i)(?:key=|--key[ \0=])(?={_QUOTES}{_HAS_RANDOM_RUN}){_VALUE}"),
    (  # `PWD` is also the working directory, but not in a connection string.
        "pw",
        rf"(?i)(?:(?<=;)(?-i:[Pp]wd)=|pwd?(?:=|\\*+[\"']: ?)(?={_QUOTES}{_NO_PATH})){_VALUE}",
    ),
    ("pwd pass", r"(?i)(?:(?<=;)|(?<=; ))(?:pwd|password)=\{(?P<secret>(?:[^}\n\0]|\}\}){1,256}+)"),
    ("pass", rf"(?i)(?<=[ \0\"'])pass:(?![\s\0]){_VALUE}"),
    ("x-", rf"(?i)x-{_PREFIX}{_NAME}:(?![\s\0]){_VALUE}"),
    ("identified", rf"(?i)identified by {_IS_QUOTED}{_VALUE}"),
    (
        "echo",
        rf"echo (?:-n )?(?=[^\n\0|]{{1,256}}+\| ?(?:sudo -S|[^\n\0|]{{0,256}}?"
        rf"(?:--password-stdin|--with-token|chpasswd|secret (?:set|put|create)))){_VALUE}",
    ),
    ("pass secret token key", rf"(?i)(?<=<){_PREFIX}{_NAME}>(?P<secret>[^<\n\0]{{1,1024}}+)</"),
    (
        "-u",
        rf"(?:-u|--user|--proxy-user)[ =\0]?(?P<quote>[\"'])?[a-zA-Z][^\s\0:]{{0,256}}+:(?!//)"
        rf"{_NO_SECRET}(?P<secret>(?(quote)(?:(?!{_CLOSING})[^\n\0])+|(?:(?!{_VALUE_END})[^\s\0])+))",
    ),
    _build_option_rule("curl", rf"-[a-zA-Z]{{0,8}}u[ \0]?{_QUOTES}[^\s\0:]{{1,256}}+:(?!//)"),
    _build_option_rule("sqlcmd bcp ipmitool mosquitto_", r"-P[ \0]?"),
    _build_option_rule("zip unzip", r"-[a-zA-Z\d]{0,8}?P[ \0]?"),
    _build_option_rule("7z rar unrar", r"-h?p(?![\s\0])"),
    _build_option_rule("openssl", r"-[kK][ \0]"),
    _build_option_rule("ssh-keygen", r"-N[ \0]"),
    _build_option_rule("ssh-keygen", r"-P[ \0]"),
    _build_option_rule("ldap", r"-[xZL]{0,6}w[ \0]?"),
    _build_option_rule("ldappasswd", r"-s[ \0]"),
    _build_option_rule("ldappasswd", r"-a[ \0]"),
    _build_option_rule("add-generic-password add-internet-password", r"-w[ \0](?!-)"),
    _build_option_rule("cqlsh", r"-p[ \0]"),
    _build_option_rule("xfreerdp", "/p:"),
    _build_option_rule("lftp", r"-u[ \0]?[^\s\0,]{1,256}+,"),
    _build_option_rule("smb rpcclient", r"(?:-U|--user)[ =\0]?[^\s\0%]{1,256}+%"),
    (
        "secret",
        rf"secret[ \0]set(?=[ \0])[^\n;|&]{{0,256}}?[ \0]{_QUOTES}"
        rf"(?:--body[ =\0]|-b[ \0]?){_VALUE}",
    ),
    ("--from-literal", rf"--from-literal[ =\0][^\s\0=]{{1,256}}+={_VALUE}"),
    (
        "openssl",
        rf"openssl[ \0]passwd(?:[ \0](?:-salt{_ARGUMENT}|-\w{{1,8}}+)){{0,4}}+[ \0]{_VALUE}",
    ),
    (  # The password follows the file and the user. With `-n` there is no file.
        "htpasswd",
        rf"htpasswd{_require_flag('b')}(?:{_require_flag('n')}{_HTPASSWD_OPTIONS}"
        rf"|(?!{_require_flag('n')}){_HTPASSWD_OPTIONS}{_ARGUMENT}){_ARGUMENT}{_WHITESPACE}{_VALUE}",
    ),
    (
        "rabbitmqctl",
        rf"rabbitmqctl[ \0](?:add_user|change_password){_ARGUMENT}{_WHITESPACE}{_VALUE}",
    ),
    (
        "sqlplus",
        rf"sqlplus(?:[ \0]-\w{{1,8}}+){{0,4}}[ \0]{_QUOTES}\w{{1,64}}+/(?P<secret>[^\s\0@]++)",
    ),
    _build_option_rule("mysql mariadb", "-p"),
    _build_option_rule("mongo", r"-p[ \0]?"),
    _build_option_rule("redis-cli", r"-a[ \0]"),
    ("push_url", rf"{_PREFIX}push_urls?[ \0=]{{1,4}}(?=[^\n]{{0,64}}?://)(?P<secret>[^\n\0]++)"),
    ("sshpass", rf"sshpass{_WHITESPACE}-p[ \0]?{_VALUE}"),
    ("login", rf"login(?=[ \0])[^\n;|&]{{0,256}}?[ \0]-p[ \0]{_VALUE}"),
    (
        _KEY_PREFIXES,
        rf"{_KEY_BOUNDARY}(?P<secret>{_build_alternation(_KEY_PREFIXES)}{_NO_PROJECT_NAME}"
        r"[\w-]{8,}+(?:\.[\w-]{16,})*)",
    ),
    (
        _SHORT_KEY_PREFIXES,
        rf"{_KEY_BOUNDARY}(?P<secret>{_build_alternation(_SHORT_KEY_PREFIXES)}(?=[\w.-]{{0,40}}?[a-zA-Z0-9]{{20}})"
        r"[\w-]++(?:\.[\w-]{16,})*)",
    ),
    ("akia asia", rf"{_KEY_BOUNDARY}(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{{16}})\b"),
    ("eyj", rf"{_KEY_BOUNDARY}(?P<secret>eyJ[\w-]{{8,}}+(?:\.[\w-]++){{0,4}})"),
)
_RULES_WITH_HINTS = tuple(
    (frozenset(hints.lower().encode().split()), rule) for hints, rule in _RULES
)
_HINTS = frozenset().union(*(hints for hints, _ in _RULES_WITH_HINTS))
IDENTIFIER_KEYS = frozenset(
    {"cwd", "file_path", "transcript_path", "agent_transcript_path", "project"}
    | {"session_id", "parent_session_id", "agent_id", "tool_use_id", "prompt_id"}
    | {"action_id", "alert_id", "incident_id"}
)
"""The JSON keys of paths, names and ids. A changed value would no longer identify anything."""


def redact(text: str, identifiers: Collection[str] = ()) -> str:
    """Replace each secret in plain `text` with MARK, except inside one of `identifiers`.

    Redact the strings of a structure before it is serialized as JSON.
    """
    for _ in range(_MAX_ROUNDS):
        spans = sorted(
            span
            for span in find_secret_spans(text)
            if not any(_is_inside(text, span, identifier) for identifier in identifiers)
        )
        if not spans:
            break
        parts: list[str] = []
        consumed_until = 0
        for start, end in spans:
            if start >= consumed_until:
                parts += text[consumed_until:start], REDACTION_MARKER
            consumed_until = max(consumed_until, end)
        text = "".join([*parts, text[consumed_until:]])
    return text


def redact_urls(text: str) -> str:
    """Keep only the scheme of each URL in `text`, since a push URL can have its token anywhere."""
    return re.sub(r"(?<=://)[^\s\"']+", "…", text)


def strip_command_line(text: str) -> str:
    """Remove the command line from the system log `text`. It may be a prompt, with any quoting."""
    return re.split(r'(?i),? cmdline[ :=]+"|\bcommand line: ', text, maxsplit=1)[0].rstrip()


def redact_arguments(argv: Sequence[str], identifiers: Collection[str] = ()) -> tuple[str, ...]:
    """Redact the command line `argv`, and return as many arguments as it has.

    Call this before joining or quoting them, which would hide a secret from the patterns.
    """
    line = ARGUMENT_SEPARATOR.join(word.replace(ARGUMENT_SEPARATOR, " ") for word in argv)
    return tuple(redact(line, identifiers).split(ARGUMENT_SEPARATOR)) if argv else ()


def redact_json(value: object, key: str = "", identifiers: Collection[str] = ()) -> object:
    """Redact the decoded JSON `value`, which is stored under `key`.

    A list of strings is also redacted as a command line, and a secret's key redacts its value.
    """
    match value:
        case str() if value and key not in IDENTIFIER_KEYS:
            is_secret_key = re.fullmatch(rf"(?i){_PREFIX}{_NAME}|(?-i:KEY|Pwd)", key)
            return REDACTION_MARKER if is_secret_key else redact(value, identifiers)
        case dict():
            return {
                _redact_key(name, identifiers): redact_json(item, name, identifiers)
                for name, item in value.items()
            }
        case list() if all(isinstance(item, str) for item in value):
            words = [str(redact_json(item, key, identifiers)) for item in value]
            return list(redact_arguments(words, identifiers))
        case list():
            return [redact_json(item, "", identifiers) for item in value]
    return value


def _redact_key(key: str, identifiers: Collection[str]) -> str:
    return key if key.replace("_", "").isalpha() else redact(key, identifiers)


def _is_inside(text: str, span: tuple[int, int], identifier: str) -> bool:
    """Return whether an occurrence of `identifier` in `text` covers all of `span`."""
    start, end = span
    return identifier in text[max(0, end - len(identifier)) : start + len(identifier)]


def find_secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each secret in `text`. Spans may overlap."""
    lowercase = text.encode("ascii", "replace").lower()  # unlike `str.lower`, it keeps every offset
    starts = {
        hint: list(_find_word_starts(hint, lowercase))
        for hint in _HINTS
        if lowercase.find(hint) >= 0
    }
    if not starts:
        return
    for hints, rule in _RULES_WITH_HINTS:
        consumed_until = 0
        offsets = {offset for hint in hints.intersection(starts) for offset in starts[hint]}
        for start in sorted(offsets):
            if start < consumed_until:
                continue
            match = re.compile(rule).match(text, start)
            if not match:
                continue
            consumed_until = match.end()
            secret = match["secret"]
            is_redacted = not secret.replace(REDACTION_MARKER, "") or REDACTION_MARKER.startswith(
                secret
            )
            if not is_redacted:
                yield match.span("secret")


def _find_word_starts(hint: bytes, lowercase: bytes) -> Iterator[int]:
    """Yield the start offset of the word around each occurrence of `hint` in `lowercase`."""
    offset = -1
    while (offset := lowercase.find(hint, offset + 1)) >= 0:
        window_start = max(0, offset - _MAX_PREFIX_CHARS)
        yield window_start + len(lowercase[window_start:offset].rstrip(_WORD_BYTES))
