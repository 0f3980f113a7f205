"""The time that a person spends on a case."""

import time

_IDLE_AFTER_S = 120  # Longer without an edit or a move of the views is a break, not work.


class WorkClock:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._ticked_at_s = self._active_at_s = time.monotonic()
        self._activity: object = None

    def tick(self, activity: object) -> None:
        """Call often, with a value that changes whenever the person does anything."""
        now_s = time.monotonic()
        if activity != self._activity:
            self._activity, self._active_at_s = activity, now_s
        if max(now_s - self._active_at_s, now_s - self._ticked_at_s) < _IDLE_AFTER_S:
            self.seconds += now_s - self._ticked_at_s
        self._ticked_at_s = now_s
