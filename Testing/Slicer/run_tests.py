"""Run by ``make test-slicer`` inside Slicer.

$ABDOMENCT_TESTS, a list with commas, keeps only the tests that have one of its texts in their names.
"""

import faulthandler
import os
import sys
import traceback
import unittest
from pathlib import Path

import qt
import slicer

TESTS = Path(__file__).parent


class PromptResult(unittest.TextTestResult):
    """Shows each failure at once, since the whole run is long and a crash would lose them all."""

    def stopTest(self, test):
        super().stopTest(test)
        for failed, report in (*self.errors, *self.failures):
            if getattr(failed, "test_case", failed) is test:
                self.stream.writeln(report)


def run_tests():
    faulthandler.enable(sys.__stderr__)  # Shows which line a crash of Slicer came from.
    passed = False
    try:
        unittest.defaultTestLoader.testNamePatterns = [
            f"*{text}*" for text in os.environ.get("ABDOMENCT_TESTS", "").split(",")
        ]
        suite = unittest.defaultTestLoader.discover(str(TESTS))
        result = unittest.TextTestRunner(sys.__stderr__, verbosity=2, resultclass=PromptResult, durations=10).run(suite)
        passed = result.wasSuccessful() and result.testsRun > 0
    except Exception:
        traceback.print_exc()
    finally:
        slicer.util.exit(0 if passed else 1)


# Modules finish their set-up only once the event loop runs, which --testing would never reach.
qt.QTimer.singleShot(0, run_tests)
