"""A local page in headless Chromium at 1280x720, with no network, driven over DevTools' pipe."""

import json
import os
import select
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from rig.programs import wait_for

OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
).split()

#: Runs before the page's own scripts, so that their errors are seen too.
HELPERS = """
var errors = [];
onerror = (message) => errors.push(message);
onunhandledrejection = (event) => errors.push(String(event.reason));
var all = (selector) => [...document.querySelectorAll(selector)];
var titles = (selector) => all(selector).map((element) => element.title);
var textOf = (selector) => document.querySelector(selector).innerText;
var enter = (selector, value) => {
  const control = document.querySelector(selector);
  control.value = value;
  for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
};
var inView = (element) => {
  const box = element.getBoundingClientRect();
  const top = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
  return box.top >= 0 && box.bottom <= innerHeight && element.contains(top);
};
"""

KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36}
KEY_CODES |= {"ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}


class Browser:
    def __init__(self, folder: Path) -> None:
        chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
        flags = [*OFFLINE, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/p"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self.folder, self.pages, self.calls, self.unread = folder, 0, 0, b""
        self.session: dict[str, str] = {}
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.call("Browser.grantPermissions", permissions=["clipboardReadWrite"])
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        self.call("Page.enable")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=HELPERS)
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self._set_width(1280)

    def _set_width(self, width: int) -> None:
        screen = {"width": width, "height": 720, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)

    @contextmanager
    def narrowed(self, width: int) -> Iterator[None]:
        self._set_width(width)
        try:
            yield
        finally:
            self._set_width(1280)

    def close(self) -> None:
        """Chromium exits when its pipe closes."""
        self.process.communicate(timeout=60)

    def _receive(self) -> Any:
        assert self.process.stdout is not None
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 180)[0], "Chromium is silent"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium has exited"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method: str, until: str = "", /, **params: Any) -> Any:
        """Gives the result, once the event `until` has come too."""
        assert self.process.stdin is not None
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        answer = None
        while answer is None or until:
            message = self._receive()
            if message.get("id") == self.calls:
                assert "error" not in message, message
                answer = message
            elif message.get("method") == until:
                until = ""
        return answer["result"]

    def open(self, page: str, fragment: str = "") -> None:
        self.pages += 1
        file = self.folder / f"{self.pages}.html"
        file.write_text(page)
        self.call("Page.navigate", "Page.loadEventFired", url=file.as_uri() + fragment)

    def reload(self) -> None:
        self.call("Page.reload", "Page.loadEventFired")

    def back(self) -> None:
        before = self.value("location.href")
        self.run("history.back()")
        wait_for(lambda: bool(self.value("location.href") != before), "the earlier address")

    def run(self, script: str) -> Any:
        """What `script`, the body of an async function, returns. The page must have no error."""
        code = f"(async () => {{ {script} }})().then((value) => ({{value, errors}}))"
        done = self.call("Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in done, done
        answer = done["result"]["value"]
        assert not answer["errors"], answer["errors"]
        return answer.get("value")

    def value(self, expression: str) -> Any:
        return self.run(f"return {expression};")

    def press(self, *keys: str) -> None:
        """Each is a character, or a name such as Enter."""
        for key in keys:
            text = {"Enter": "\r"}.get(key, "" if key in KEY_CODES else key)
            event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def click(self, element: str) -> None:
        """With the mouse, on the element that this expression gives."""
        point = self.run(
            f"""const element = {element};
            element.scrollIntoView({{block: "nearest"}});
            const box = element.getBoundingClientRect();
            return {{x: box.left + box.width / 2, y: box.top + box.height / 2}};"""
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)
