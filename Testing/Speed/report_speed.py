"""Times opening screening's report in headless Chromium, from a file and with no network.

    python Testing/Speed/report_speed.py DATA [--keep DIR]

The findings are those of the cohort, repeated as suspect ones. ``--keep`` holds the pages and their screenshots.
"""

import argparse
import base64
import itertools
import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from measuring import row, table

from abdomenct import Source, init_project
from abdomenct.core.progress import MUTED
from abdomenct.project.project import open_project
from abdomenct.screening.folder import Screening
from abdomenct.screening.report import ScreeningReport

# Chromium takes its commands on descriptor 3 and answers on 4. Its sandbox refuses to run as root.
CHROMIUM = (
    "exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe --window-size=1200,1000 "
    '--disable-background-networking --host-resolver-rules="MAP * ~NOTFOUND" --user-data-dir="$0" '
    "3<&0 4>&1 >/dev/null 2>&1"
)
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


class Tab:
    def __init__(self, browser):
        self._browser, self._session = browser, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Performance.enable", timeDomain="threadTicks")

    def call(self, method, **params):
        self._browser.stdin.write(json.dumps({"id": 1, "method": method, "params": params} | self._session).encode())
        self._browser.stdin.write(b"\0")
        self._browser.stdin.flush()
        return self._wait_for("id", 1)["result"]

    def open(self, path):
        """Seconds until the whole page is loaded and painted, and the CPU seconds of the page's thread."""
        self.call("Page.navigate", url=path.as_uri())
        self._wait_for("method", "Page.loadEventFired")
        painted_ms = self.call("Runtime.evaluate", expression=PAINTED, awaitPromise=True)["result"]["value"]
        metrics = {metric["name"]: metric["value"] for metric in self.call("Performance.getMetrics")["metrics"]}
        return painted_ms / 1000, metrics["TaskDuration"]

    def _wait_for(self, key, value):
        while True:
            message = json.loads(b"".join(itertools.takewhile(b"\0".__ne__, iter(self._read_byte, b""))))
            if message.get(key) == value:
                return message

    def _read_byte(self):
        return self._browser.stdout.read(1)


def write_pages(cohort, folder):
    if not (folder / "project").exists():
        init_project(folder / "project", Source(cohort / "images", cohort / "labels"), progress=MUTED)
    report = ScreeningReport(screening := Screening(folder / "screening", open_project(folder / "project")))
    screening.run_checks()
    findings = screening.findings()
    for count in (10, 10_000):
        repeated = zip(range(count), itertools.cycle(findings))
        suspect = [replace(finding, score=1 - n / count / 2, cause=findings[0].cause) for n, finding in repeated]
        (page := folder / f"{count}.html").write_text(report.html(suspect), encoding="utf-8")
        yield count, page


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        pages = list(write_pages(arguments.data / "cohort", (arguments.keep or Path(scratch)).resolve()))
        table("Opening screening's report", "Suspect labels", "Size", "Loaded and painted", "CPU time of its thread")
        command = "sh", "-c", CHROMIUM, f"{scratch}/profile"
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as browser:
            Tab(browser).open(pages[0][1])  # The browser's own start is left out.
            for count, page in pages:
                seconds, cpu_seconds = (tab := Tab(browser)).open(page)
                row(count, f"{page.stat().st_size / 1e6:.1f} MB", f"{seconds:.2f} s", f"{cpu_seconds:.2f} s")
                page.with_suffix(".png").write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))
            browser.terminate()


if __name__ == "__main__":
    main()
