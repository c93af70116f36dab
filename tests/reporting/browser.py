"""Headless Chromium, driven over its debugging pipe."""

import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update "
    "--remote-debugging-pipe --window-size=1100,900"
)
_TIMEOUT_SECONDS = 60


class Tab:
    def __init__(self, process):
        self.events = []
        self._process = process
        self._ids, self._unread, self._session = count(1), b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Network.enable")

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(json.dumps(request | self._session).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            self.events.append(message)
        return message["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while all(
            event.get("method") != "Page.loadEventFired" for event in self.events
        ):
            self.events.append(self._receive())

    def evaluate(self, expression):
        response = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True
        )
        return response["result"].get("value")

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], _TIMEOUT_SECONDS)[0]
            chunk = ready and ready[0].read(1 << 20)
            assert chunk, "Chromium does not response"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def open_chromium_tab(profile):
    program = shutil.which("chromium")
    if program is None or os.name != "posix":
        pytest.skip("needs chromium on PATH, and a POSIX shell")
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium reads commands from descriptor 3, and writes responses to 4.
    script = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        ["sh", "-c", script, "sh", program, *flags], **pipes
    ) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
