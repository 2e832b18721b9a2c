import pytest
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from daemon.usage.ledger_harness import BASE_TIME, Pi, build_catalog, build_reply
from irrlicht_daemon.agents.base import Spend
from irrlicht_daemon.usage.counting import CONTEXT_BANDS

SONNET = "claude-sonnet-4-5-20250929"
DECEMBER = 1_797_000_300
ALL_TOKEN_KINDS = {
    "input_tokens": 1000,
    "output_tokens": 2000,
    "cache_read_input_tokens": 30_000,
    "cache_creation_input_tokens": 9000,
    "cache_creation": {"ephemeral_5m_input_tokens": 4000, "ephemeral_1h_input_tokens": 5000},
}
LONG_CONTEXT_USAGE = ALL_TOKEN_KINDS | {"cache_read_input_tokens": 190_001}


@pytest.mark.parametrize(
    ("model", "usage", "microdollars"),
    [
        (SONNET, ALL_TOKEN_KINDS, 1000 * 3 + 2000 * 15 + 30_000 * 0.3 + 4000 * 3.75 + 5000 * 6),
        (SONNET, {"cache_creation_input_tokens": 1000}, 1000 * 3.75),
        (SONNET, {"input_tokens": 200_000, "output_tokens": 10}, 200_000 * 3 + 10 * 15),
        (
            SONNET,
            LONG_CONTEXT_USAGE,
            1000 * 6 + 2000 * 22.5 + 190_001 * 0.6 + 4000 * 7.5 + 5000 * 12,
        ),
        (f"us.anthropic.{SONNET}-v1:0", {"output_tokens": 1000}, 1000 * 15),
        ("claude-opus-4-8", {"output_tokens": 1000, "speed": "standard"}, 1000 * 25),
        (
            "claude-opus-4-8",
            ALL_TOKEN_KINDS | {"speed": "fast"},
            1000 * 10 + 2000 * 50 + 30_000 * 1 + 4000 * 12.5 + 5000 * 20,
        ),
        ("gpt-5.4", {"input_tokens": 272_000}, 272_000 * 2.5),
        ("openai/gpt-5.4", {"input_tokens": 272_002}, 272_002 * 5),
        ("gemini-2.5-pro", {"input_tokens": 200_002, "output_tokens": 10}, 200_002 * 2.5 + 10 * 15),
    ],
)
def test_rate_per_token_kind(files, model, usage, microdollars):
    files.add("s", [build_reply("m", model=model, **usage)])
    assert files.get_session_totals("s").cost_usd == pytest.approx(microdollars / 1e6, abs=1e-6)


def test_short_requests_keep_base_rate(files):
    files.add("s", [build_reply(key, model=SONNET, input_tokens=150_000) for key in "ab"])
    assert files.get_session_totals("s").cost_usd == 0.9


def test_request_priced_by_model_and_date(files):
    long_request = {"model": "claude-opus-4-6", "input_tokens": 300_000}
    january = 1_768_000_000
    records = [
        build_reply("a", january, **long_request),
        build_reply("b", BASE_TIME, **long_request),
        build_reply("c", input_tokens=1000),
    ]
    files.add("s", records)
    assert files.get_session_totals("s").cost_usd == pytest.approx(0.3 * 10 + 0.3 * 5 + 0.001)


def test_bands_cover_all_listed_tiers():
    starts = set()
    for provider in get_snapshot().providers:
        for model in provider.models:
            dated = [] if isinstance(model.prices, ModelPrice) else model.prices
            lists = [entry.prices for entry in (*dated, *(model.price_variants or ()))]
            for prices in lists if dated else [model.prices, *lists]:
                tiered = [
                    price for price in vars(prices).values() if isinstance(price, TieredPrices)
                ]
                starts.update(tier.start for price in tiered for tier in price.tiers)
    assert {200_000, 272_000} <= starts <= set(CONTEXT_BANDS)


def test_longest_override_reprices_history(files):
    files.add("s", [build_reply("m", model=SONNET, input_tokens=1000, output_tokens=1000)])
    models = {"claude": {"input": 900}, "claude-sonnet": {"output": 100}}
    assert files.get_session_totals("s", models).cost_usd == 0.103
    assert files.get_total(models).cost_usd == 0.103


def test_missing_cache_rate_has_no_fallback(files):
    files.add("s", [build_reply("m", model="local", **ALL_TOKEN_KINDS)])
    totals = files.get_session_totals("s", {"local": {"input": 1, "output": 2}})
    assert (totals.cost_usd, totals.priced_usd) == (None, 0.005)


@pytest.mark.parametrize(
    ("model", "tier", "rates"),
    [
        ("gpt-5", "priority", (2.5, 20, 0.25)),
        ("gpt-5", "fast", (2.5, 20, 0.25)),
        ("gpt-5", "flex", (0.625, 5, 0.0625)),
        ("gpt-5-pro", "batch", (7.5, 60, None)),
        (SONNET, "fast", (None, None, None)),
        (SONNET, "batch us", (None, None, None)),
    ],
)
def test_tier_rates_have_no_fallback(model, tier, rates):
    assert build_catalog().get_rates(model, DECEMBER, 0, tier)[:3] == rates


def test_override_applies_to_one_tier():
    override_catalog = build_catalog({"local": {"input": 1}, "local us": {"input": 2}})
    assert [
        override_catalog.get_rates("local-7b", BASE_TIME, 0, tier).input
        for tier in ("", "us", "eu")
    ] == [
        1,
        2,
        None,
    ]


def test_multiple_requests_and_search_fees(files, monkeypatch):
    transcript = files.write("s", [build_reply("m")])
    spends = [Spend(key, BASE_TIME, SONNET, 0, 1000, 0, 0, web_searches=3) for key in "ab"]
    monkeypatch.setattr(transcript.agent, "parse_spends", lambda *_: spends)
    files.count(transcript)
    assert files.get_session_totals("s").cost_usd == pytest.approx(2 * (0.015 + 0.03))


def test_unpriced_subagent_keeps_priced_total(files):
    files.add("s", [build_reply("a", output_tokens=1000)])
    files.add("s/subagents/agent-1", [build_reply("b", output_tokens=3000)])
    files.add("s/subagents/agent-2", [build_reply("c", model="local", output_tokens=7)])
    totals = files.get_session_totals("s")
    assert (totals.cost_usd, totals.cost_with_subagents_usd) == (0.005, None)
    assert totals.priced_with_subagents_usd == 0.02


@pytest.mark.parametrize("model", ["local", "claude-opus-99", ""])
def test_unknown_price_gives_no_cost(files, model):
    files.add(
        "s", [build_reply("a", model=model, output_tokens=7), build_reply("b", output_tokens=1000)]
    )
    total = files.get_total()
    assert (files.get_session_totals("s").cost_usd, total.cost_usd, total.priced_usd) == (
        None,
        None,
        0.005,
    )
    assert (total.unpriced_models, total.usage.output) == ([model or "unknown"], 1007)
    assert files.get_session_totals("s", {model: {"input": 0}}).cost_usd is None


def test_free_model_and_empty_record_cost_zero(files):
    files.add(
        "s",
        [build_reply("a", model="local", output_tokens=7), build_reply("b", model="<synthetic>")],
    )
    assert files.get_session_totals("s", {"local": {"input": 0, "output": 0}}).cost_usd == 0


@pytest.mark.parametrize(("reported_usd", "expected_usd"), [(0.25, 0.25), (0, None)])
def test_reported_cost_replaces_unknown_price(files, reported_usd, expected_usd):
    builder = Pi().add_turn(5)
    message = builder.records[-1]["message"]
    message["model"], message["usage"]["cost"] = "local", {"total": reported_usd}
    files.add("s", builder.records, "pi")
    assert files.get_session_totals(builder.id).cost_usd == expected_usd


def test_context_window_override_wins():
    assert build_catalog().get_context_window(SONNET) == 200_000
    assert (
        build_catalog({"claude-sonnet": {"context_window": 500}}).get_context_window(SONNET) == 500
    )
    assert build_catalog().get_context_window("local") is None
