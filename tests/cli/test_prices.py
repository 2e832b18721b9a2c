import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support import claude
from support.claude import ClaudeSession
from support.sandbox import wait_until

MODEL = "claude-next-1.5"
USAGE = {"output_tokens": 10**6, "cache_creation_input_tokens": 10**5}


def build_price_table(output=20, **entry):
    prices = {"input_mtok": 4, "output_mtok": output, "cache_write_mtok": 5}
    model = {"id": MODEL, "match": {"equals": MODEL}, "prices": prices} | entry
    provider = {"id": "anthropic", "name": "A", "api_pattern": "", "models": [model]}
    return json.dumps(
        {"units": {}, "providers": [provider | {"model_match": {"contains": "claude"}}]}
    )


@pytest.fixture
def price_server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if server.body else 503)
            self.end_headers()
            self.wfile.write(server.body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def session(daemon):
    records = (
        claude.make_answer(usage={"output_tokens": 10**6}),
        claude.make_answer(model=MODEL, usage=USAGE),
    )
    session = ClaudeSession(daemon).write(*records)
    session.expect(cost_usd=None, total_priced_usd=5)
    return session


def test_refreshed_prices_apply_and_persist(daemon, session, price_server, irrlicht):
    price_server.body = build_price_table()
    assert "All that was counted" in irrlicht("prices", "refresh", "--url", price_server.url).stdout
    session.expect(cost_usd=25.5)

    stored = (daemon.paths.state / "prices.json").read_text()
    for price_server.body in (
        "",
        "<html>",
        "[]",
        build_price_table(-1),
        build_price_table(match={"regex": "("}),
    ):
        result = irrlicht("prices", "refresh", "--url", price_server.url)
        assert (result.returncode, price_server.url in result.stderr) == (1, True), result.stderr
    assert (daemon.paths.state / "prices.json").read_text() == stored

    daemon.kill_daemon()
    daemon.start_daemon()
    wait_until(lambda: daemon.call("usage.report")["total"]["cost_usd"] == 25.5)


def test_set_validates_rates(session, irrlicht):
    options = "--input USD --output USD --cache-read USD --cache-write USD"
    assert f"irrlicht prices set {MODEL} {options}" in irrlicht("prices").stdout

    def set_prices(rates):
        return irrlicht("prices", "set", MODEL, *rates.split())

    assert "--cache-write" in set_prices("--input 4 --output 20 --cache-read .2").stderr
    assert "a million" in set_prices("--input 4e-6 --output 20 --cache-read .2").stderr
    assert "--force" in set_prices("--input 20 --output 4 --cache-read .2").stderr
    assert not set_prices("--input 4 --output 20 --cache-read .2 --cache-write 5").returncode
    session.expect(cost_usd=25.5)

    irrlicht("config", "set", f'models."{MODEL}".output', "30")
    session.expect(cost_usd=35.5)
    assert irrlicht("config", "get", f'models."{MODEL}".output').stdout == "30.0\n"
