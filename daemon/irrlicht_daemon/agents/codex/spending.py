"""Parses the billed requests in a rollout.

Each has a `token_usage_record`. Most also have the older `token_count`, which is written only after
the request's tools have ended. The first of the two is counted. Both are keyed by the turn and the
running total, so a request has one key whichever record is read.
"""

import re
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from irrlicht_daemon.agents.base import Spend, format_price_tier
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds

_RECORD_PREFIX = b'{"timestamp"'
_TYPE_SEARCH_BYTES = 256
_RELEVANT_TYPES = re.compile(
    rb'"(?:token_count|token_usage_record|turn_context|thread_settings_applied|session_meta'
    rb'|web_search_call)"'
)


class Tokens(Struct):
    """The token counts of one request, or a running total."""

    input_tokens: Count = 0
    """Includes cached tokens."""
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    output_tokens: Count = 0
    total_tokens: Count = 0


class Info(Struct):
    """The `info` member of a `token_count` event."""

    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None
    model_context_window: Count | None = None


class _Git(Struct):
    branch: str | None = None


class _Settings(Struct):
    service_tier: str | None = None


class _Action(Struct):
    type: str = ""


class _Payload(Struct):
    type: str = ""
    id: str | None = None
    forked_from_id: str | None = None
    turn_id: str | None = None
    response_id: str = ""
    cwd: str | None = None
    git: _Git | None = None
    model: str | None = None
    thread_settings: _Settings | None = None
    info: Info | None = None
    usage: Tokens | None = None
    thread_token_usage: Tokens | None = None
    action: _Action | None = None


class _Record(Struct):
    type: str
    payload: _Payload
    timestamp: datetime | None = None


_decode = Decoder(_Record)


def parse_spends(record: bytes, memo: dict[str, str]) -> Sequence[Spend]:
    """Return the billed requests in `record`. See `Agent.parse_spends` for `memo`."""
    is_intact = record.rfind(_RECORD_PREFIX) == 0  # False after a truncated record
    if not _RELEVANT_TYPES.search(record, 0, _TYPE_SEARCH_BYTES if is_intact else len(record)):
        return ()
    decoded = _decode(record)
    if not decoded:
        return ()
    payload = decoded.payload
    at = to_epoch_seconds(decoded.timestamp) or 0
    match payload.type or decoded.type:
        case "token_count" if payload.info and payload.info.last_token_usage:
            return _count_token_event(
                payload.info.total_token_usage, payload.info.last_token_usage, at, memo
            )
        case "token_usage_record" if payload.usage:
            return _count_usage_record(payload, payload.usage, at, memo)
        case "turn_context":
            memo["model"] = payload.model or ""
            memo["turn"] = payload.turn_id or memo.get("turn", "")
        case "thread_settings_applied" if payload.thread_settings:
            tier = payload.thread_settings.service_tier
            memo["tier"] = format_price_tier("priority" if tier == "fast" else tier)
        case "session_meta" if "turn" not in memo:
            memo["turn"] = payload.id or ""
            memo["cwd"] = payload.cwd or ""
            memo["branch"] = (payload.git.branch or "") if payload.git else ""
            memo["fork"] = (payload.id or "") if payload.forked_from_id else ""
        case "web_search_call" if not payload.action or payload.action.type == "search":
            return _count_search(payload.id, at, memo)
    return ()


def _count_search(call_id: str | None, at: float, memo: dict[str, str]) -> list[Spend]:
    turn = memo.get("turn", "")
    model = memo.get("model", "")
    if _is_inherited(turn, memo):
        return []
    spend = Spend(f"{turn}@{at}", at, model, 0, 0, 0, 0, web_searches=1)
    if not call_id:
        return [spend]
    key = f"{turn}:{memo.get('total', '')}:{call_id}"  # a gateway may reuse the id
    return [spend._replace(key=key, former_keys=(call_id,))]


def _count_token_event(
    total: Tokens | None, last: Tokens, at: float, memo: dict[str, str]
) -> list[Spend]:
    running_total = _format_tokens(total) if total else str(at)
    is_repeated = running_total == memo.get("total")
    memo["total"] = running_total
    turn = memo.get("turn", "")
    if is_repeated or _is_duplicate("count", last, memo) or _is_inherited(turn, memo):
        return []
    return [_build_spend(f"{turn}:{running_total}", at, memo.get("model", ""), last, memo)]


def _count_usage_record(
    payload: _Payload, usage: Tokens, at: float, memo: dict[str, str]
) -> list[Spend]:
    """Count a `token_usage_record`.

    A server-side compaction has only this, and no running total.
    """
    turn = memo.get("turn", "")
    if _is_duplicate("record", usage, memo) or _is_inherited(payload.turn_id or turn, memo):
        return []
    running_total = _format_tokens(payload.thread_token_usage or usage)
    previous_total = memo.get("total", "")
    if "+" in previous_total:
        input_tokens, output_tokens = map(int, previous_total.split("+"))
        running_total = f"{input_tokens + usage.input_tokens}+{output_tokens + usage.output_tokens}"
    key = f"{turn}:{running_total}"
    spend = _build_spend(key, at, payload.model or memo.get("model", ""), usage, memo)
    if key == memo.get("key"):
        return [
            spend._replace(key=f"{key}:{payload.response_id}", former_keys=(payload.response_id,))
        ]
    memo["key"] = key
    return [spend]


def _is_duplicate(kind: str, usage: Tokens, memo: dict[str, str]) -> bool:
    """Return whether the previous record, of the other kind, described the same request."""
    other_kind, _, other_tokens = memo.pop("single", "").partition(" ")
    if other_kind != kind and other_tokens == _format_tokens(usage):
        return True
    memo["single"] = f"{kind} {_format_tokens(usage)}"
    return False


def _is_inherited(turn: str, memo: dict[str, str]) -> bool:
    """A fork copies its parent's records under new timestamps, but UUIDv7 ids sort by time."""
    fork = memo.get("fork", "")
    return turn[14:15] == fork[14:15] == "7" and turn < fork


def _format_tokens(usage: Tokens) -> str:
    return f"{usage.input_tokens}+{usage.output_tokens}"


def _build_spend(key: str, at: float, model: str, usage: Tokens, memo: dict[str, str]) -> Spend:
    cache_read, cache_write = usage.cached_input_tokens, usage.cache_write_input_tokens
    uncached = max(0, usage.input_tokens - cache_read - cache_write)
    tier = memo.get("tier", "")
    return Spend(key, at, model, uncached, usage.output_tokens, cache_read, cache_write, tier=tier)
