"""A local page in headless Chromium, with no network."""

import html
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import pytest

from rig.programs import run

OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1440,900"
).split()

#: Goes before the page's own scripts, so that their errors are seen too.
WATCHER = "<script>var errors = []; onerror = (message) => errors.push(message)</script>"

HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const titles = (selector) => all(selector).map((element) => element.title);
const textOf = (selector) => document.querySelector(selector).innerText;
const enter = (selector, value) => {
  const control = document.querySelector(selector);
  control.value = value;
  for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
};
"""


def evaluate(page: str, script: str, folder: Path, fragment: str = "") -> Any:
    """Open the page and run `script`, the body of a function, and give what it returns."""
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    probe = f"""<script>{{ {HELPERS}
      let value;
      try {{ value = (() => {{ {script} }})(); }} catch (error) {{ errors.push(error.stack); }}
      const answer = document.createElement("output");
      answer.textContent = JSON.stringify({{value, errors}});
      document.body.replaceChildren(answer);
    }}</script>"""
    file = folder / "page.html"
    file.write_text(page.replace("</head>", WATCHER + "</head>", 1) + probe)
    flags = [*OFFLINE, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/profile"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    dom = run(chromium, *flags, "--dump-dom", file.as_uri() + fragment).stdout
    answer = json.loads(html.unescape(re.findall(r"<output>(.*)</output>", dom)[0]))
    assert not answer["errors"], answer["errors"]
    return answer["value"]
