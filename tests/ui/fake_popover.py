"""The page with a fake daemon that the test drives, and a fixed clock."""

from support.browser import Popover
from ui.samples import AGENTS, HEALTH, NOW


class FakePopover(Popover):
    def __init__(self, tab, index):
        super().__init__(tab, index)
        self.set_time(NOW)
        self.session_list = self.page.get_by_role("region", name="Sessions")
        self.chat_input = self.page.get_by_role("textbox", name="Ask about your")

    def set_time(self, epoch_s):
        """Fix `Date.now()`. Playwright's clock would persist beyond this page load."""
        self.page.evaluate("ms => { Date.now = () => ms; }", epoch_s * 1000)

    def force_render(self):
        """Render now, without waiting for the refresh timer."""
        self.page.evaluate("dispatchEvent(new Event('resize'))")
        self.wait_for_frame()

    def make_response(self, method, **outcome):
        """Return a response to the page's latest call of `method`."""
        script = "method => sent.findLast(up => up.message.method === method)?.message.id"
        return {"id": self.page.wait_for_function(script, arg=method).json_value(), **outcome}

    def load_snapshot(
        self, *sessions, alerts=(), actions=(), notifications=(), tray_version="1", **host
    ):
        """Go online with this snapshot. `notifications` follow it in the same task."""
        self.notify("host.online", tray_version=tray_version, **host)
        settings = {"config": {}, "error": None}
        snapshot = {"version": "1", "sessions": sessions, "health": HEALTH, "settings": settings}
        snapshot |= {"quotas": [], "alerts": alerts, "orchestrator": None, "agents": AGENTS}
        snapshot |= {"actions": actions, "prompts": [], "incidents": [], "chat": []}
        snapshot |= {"leftovers": None, "advisor": None}
        self.receive(self.make_response("events.subscribe", result=snapshot), *notifications)
        self.wait_for_frame()

    def send_session(self, session, method="session_updated"):
        self.notify(method, session=session)
        self.wait_for_frame()

    def get_rows(self):
        """Return the list's headings and session ids, in order."""
        script = "rows => rows.map(row => row.dataset.session ?? row.textContent)"
        return self.session_list.locator("h2, article").evaluate_all(script)

    def get_summary(self, session_id):
        return self.get_card(session_id).locator(".summary")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_for_frame()
