"""Parses the requests in a Claude Code reply, counted as its `/cost` command counts them.

A reply has one record for each content block, and a resumed copy repeats those records, so all of
them need one key. Anthropic's message id is such a key. A gateway may reuse its ids, so there the
key also has the request id or, without a usable one, the time of the reply's first record.
"""

import re
from datetime import datetime

from msgspec import Raw, Struct

from irrlicht_daemon.agents.base import MIN_UNIQUE_ID_LENGTH, Spend, format_price_tier
from irrlicht_daemon.agents.decoding import Count, Decoder, to_epoch_seconds

_REPLY_PASS_TYPES = ("message", "fallback_message")
_USER_MARKERS = b'"message":{"role":"user"', b'"message": {"role": "user"'
"""The markers of user records, which are most of a transcript and need no decoding."""
_ANTHROPIC_IDS = re.compile(r"msg_\w{24}/req_\w{24}")


class _Keys(Struct, gc=False):
    current: str
    former: tuple[str, ...] = ()

    def get_pass_keys(self, index: int) -> _Keys:
        """Return the keys of the pass at `index` in `usage.iterations`."""
        return _Keys(f"{self.current}#{index}", tuple(f"{key}#{index}" for key in self.former))


class _CacheTiers(Struct, gc=False):
    ephemeral_1h_input_tokens: Count = 0


class _ServerTools(Struct, gc=False):
    web_search_requests: Count | None = None


class _Pass(Struct, gc=False):
    """One inference pass. A reply can consist of several, by different models."""

    type: str = ""
    model: str | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _CacheTiers | None = None

    def build_spend(
        self, keys: _Keys, at: float, model: str, tier: str, search_count: int = 0
    ) -> Spend:
        return Spend(
            keys.current,
            at,
            self.model or model,
            self.input_tokens,
            self.output_tokens,
            self.cache_read_input_tokens or 0,
            self.cache_creation_input_tokens or 0,
            self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else 0,
            tier,
            0,
            search_count,
            keys.former,
        )


class _Usage(_Pass, gc=False):
    """A reply's usage. Its top-level counts include only the passes of the session's model."""

    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
    server_tool_use: _ServerTools | None = None
    iterations: list[_Pass] | None = None

    @property
    def context_tokens(self) -> int:
        last: _Pass = self
        for iteration in reversed(self.iterations or ()):
            if iteration.type in _REPLY_PASS_TYPES:
                last = iteration
                break
        cached = (last.cache_read_input_tokens or 0) + (last.cache_creation_input_tokens or 0)
        return last.input_tokens + cached


class Billed(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    stop_reason: str | None = None


class _BilledRecord(Struct, rename="camel", gc=False):
    type: str
    message: Billed
    timestamp: datetime | None = None
    uuid: str = ""
    request_id: str | None = None
    cwd: str = ""
    git_branch: str | None = None
    session_id: str | None = None
    request_session_id: str | None = None
    forked_from: Raw = Raw()

    @property
    def is_inherited(self) -> bool:
        """Whether the record was copied by `/branch` or by `--fork-session`, which mark it
        differently.
        """
        return bool(self.forked_from) or self.request_session_id not in (None, self.session_id)


_decode = Decoder(_BilledRecord)


def parse_spends(record: bytes, memo: dict[str, str]) -> list[Spend]:
    """Return the billed requests in `record`. See `Agent.parse_spends` for `memo`."""
    if record.startswith(_USER_MARKERS, record.find(b'"message":', 0, 2048)):
        memo["after_user"] = "1"
        return []
    if record.rfind(b'"usage"') < 0:
        return []
    decoded = _decode(record)
    if not decoded:
        return []
    message, usage = decoded.message, decoded.message.usage
    if decoded.type != "assistant" or usage is None or decoded.is_inherited:
        return []
    memo["cwd"] = decoded.cwd
    memo["branch"] = decoded.git_branch or ""
    at = to_epoch_seconds(decoded.timestamp) or 0
    model = message.model or ""
    keys = _get_keys(decoded, usage, at, memo)
    tier = format_price_tier(usage.speed, usage.service_tier, usage.inference_geo)
    server_tools = usage.server_tool_use
    search_count = (server_tools.web_search_requests or 0) if server_tools else 0

    if not usage.iterations:
        return [usage.build_spend(keys, at, model, tier, search_count)]
    reply: _Pass = usage
    other_spends = []
    for index, iteration in enumerate(usage.iterations):
        if iteration.type not in _REPLY_PASS_TYPES:  # an advisor, or a compaction on the server
            pass_tier = (
                format_price_tier(usage.inference_geo)
                if iteration.type == "advisor_message"
                else tier
            )
            other_spends.append(
                iteration.build_spend(keys.get_pass_keys(index), at, model, pass_tier)
            )
        elif iteration.type == "fallback_message" and iteration.model:
            # After a fallback to another model, only fallback passes are billed.
            if reply is not usage:
                other_spends.append(reply.build_spend(keys.get_pass_keys(index), at, model, tier))
            reply = iteration
    if reply is not usage and message.stop_reason == "refusal":
        reply = _Pass(model=reply.model)
    return [reply.build_spend(keys, at, model, tier, search_count), *other_spends]


def _get_keys(record: _BilledRecord, usage: _Usage, at: float, memo: dict[str, str]) -> _Keys:
    """Return the keys of the request that `record` belongs to, and update `memo`."""
    message_id, request_id = record.message.id or record.uuid, record.request_id or ""
    both_ids = f"{message_id}/{request_id}"
    if _ANTHROPIC_IDS.fullmatch(both_ids):
        return _Keys(message_id)
    context = str(usage.context_tokens)
    is_long_id = len(message_id) >= MIN_UNIQUE_ID_LENGTH
    former_keys = (message_id,) if is_long_id else (f"{message_id}/{context}", message_id)
    if is_long_id and len(request_id) >= MIN_UNIQUE_ID_LENGTH:
        return _Keys(both_ids, former_keys)
    if memo.get("message_id") != message_id or not _continues_reply(record, usage, memo):
        memo["key"] = f"{both_ids}/{context}@{at or record.uuid}"
    memo.update(message_id=message_id, request_id=request_id, context=context, after_user="")
    memo["stop_reason"] = record.message.stop_reason or ""
    return _Keys(memo["key"], former_keys)


def _continues_reply(record: _BilledRecord, usage: _Usage, memo: dict[str, str]) -> bool:
    """Return whether `record` belongs to the previous record's request, given equal message ids.

    The context grows from request to request. Within one it changes only between passes, or where
    a gateway reports it with the last block. Parallel calls put their results between the records.
    """
    is_adjacent = not memo["after_user"]
    if is_adjacent and usage.iterations:
        return True
    if (record.request_id or "") != memo["request_id"]:
        return False
    if not is_adjacent and memo["stop_reason"] == "end_turn":
        return False
    if memo["context"] == str(usage.context_tokens):
        return True
    is_unfinished = not memo["stop_reason"]
    if len(memo["message_id"]) >= MIN_UNIQUE_ID_LENGTH:
        return is_adjacent or is_unfinished
    return is_unfinished and memo["context"] == "0"
