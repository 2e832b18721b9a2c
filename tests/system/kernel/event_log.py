"""Formats the guest agent's event log as text."""

from pathlib import Path

LOG_DIRECTORY = Path(__file__).parent / "logs"


def format_entry(entry):
    fields = {name: value for name, value in entry.items() if name not in ("at", "kind", "id")}
    match entry:
        case {"kind": "shell", "script": script}:
            return f"$ {script.strip()}"
        case {"kind": "response", "reply": {"result": {"markdown": text}}} | {"output": text}:
            return text.strip()
        case {"kind": "response"}:
            return str(fields.get("reply") or fields.get("error") or "")[:2000]
        case {"kind": "sample"}:
            return "  " + " ".join(f"{name}={value}" for name, value in fields.items())
    for name in ("alert", "notice", "incident", "action"):
        fields = fields.get(name, fields) if isinstance(fields.get(name), dict) else fields
    pairs = (f"{name}={value!r}" for name, value in fields.items() if value not in (None, []))
    return f"{entry['kind'].upper()} {' '.join(pairs)}"


def format_entries(entries):
    formatted = ((entry["at"], format_entry(entry)) for entry in entries)
    lines = (f"{at:7.1f} {text}".replace("\n", "\n" + 10 * " ") for at, text in formatted if text)
    return "\n".join(lines) + "\n"
