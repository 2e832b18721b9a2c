"""The last lines of real agents' screens, with shortened horizontal rules."""

RULE = "─" * 30


def draw_box(*lines):
    return "\n".join([f"╭{RULE}╮", *(f"│ {line:<28} │" for line in lines), f"╰{RULE}╯"])


CLAUDE_INPUT = f"{' ' * 20}◐ medium · /effort\n{RULE}\n❯ \n{RULE}\n  ⏸ manual mode on"
CLAUDE_RETRY = "✻ 429 Scripted rate limit · retrying in 2s · attempt 3/6"
CLAUDE_TRUST = f"""{RULE}
 Trust this folder?

 ❯ No, exit
   Yes, I trust this folder

 enter to confirm · esc to cancel"""

CODEX_ASKING = "[ . ] Action Required | Scripted title | project"
CODEX_BUSY = "⠇ Scripted title | project"
CODEX_INPUT = f"""{RULE}
› Ask Codex to do anything
{RULE}
  GPT-6.3-Astra default · /code/project
  ← for agents · ? for shortcuts"""
CODEX_BACKGROUND = f"  1 background terminal running · /ps to view · /stop to close\n{CODEX_INPUT}"
CODEX_APPROVAL = """› first

  Would you like to run the following command?

  $ sleep 4; touch x

› 1. Yes, proceed (y)
  2. No, and tell Codex what to do differently (esc)

  Press enter to confirm or esc to cancel"""
CODEX_RETRY = "◦ Reconnecting... 2/5 (3s • esc to interrupt)"
CODEX_PLAN = """  Implement this plan?

› 1. Yes, implement this plan          Switch to Default and start coding
  2. Yes, clear context and implement  Fresh thread with this plan
  3. No, stay in Plan mode             Continue planning with the model

  enter select · esc back"""
CODEX_HOOKS = """  Hooks need review
  1 hook is new or changed.

› 1. Review hooks
  2. Trust all and continue

  enter confirm · esc skip"""
CODEX_SIGN_IN = """> 1. Sign in with ChatGPT
  2. Sign in with Device Code

  Press enter to continue"""

GEMINI_ASKING = "✋  Action Required (project)"
GEMINI_BUSY = "✦  Working… (project)"
GEMINI_READY = "◇  Ready (project)"
GEMINI_INPUT = f"""{RULE}
 Shift+Tab to accept edits
{"▄" * 30}
 >   Type your message or @path/to/file
{"▀" * 30}
 workspace (/directory)   sandbox      /model
 /code/project            no sandbox   gemini-2.5-pro"""
GEMINI_BACKGROUND = GEMINI_INPUT.replace("accept edits", "accept edits   1 Background process")
GEMINI_RETRY = (
    " ⠇ Rate limit reached. Cooling down... Retrying in 3s (Attempt 2/10) (esc to cancel)"
)
GEMINI_APPROVAL = draw_box("Allow execution of [Shell]?", "● 1. Allow once", "  2. No (esc)")
GEMINI_TRUST = draw_box("Do you trust the files in this folder?", "● 1. Trust folder (project)")
GEMINI_SIGN_IN = draw_box("  How would you like to authenticate?", "  ● 1. Sign in with Google")

PI_INPUT = f"{RULE}\n\n{RULE}\n/code/project\n0.0%/128k (auto)   scripted-model"
PI_BUSY = f"── ⠹ Working {PI_INPUT}"
PI_RETRY = f"── ⠙ Retrying (1/3) in 2s... (escape to cancel) {PI_INPUT}"
PI_TRUST = f"{RULE}\n Trust project folder?\n → Trust\n   Do not trust\n{RULE}"
