"""Snapshots follow their measured worth: where they remove little noise, they pause, and are tried again later."""

import logging

from sb3_vr.svrg.rule import SVRGSettings, VarianceMeter

# They cost about as much as a minibatch of thrice the size. Below this share of the variance, nothing is to be said
# for them.
LEAST_REMOVED = 0.25
# Updates in a trial: enough for the meter to settle. The first pause is so many trials long, that both together take
# little more than Adam's time. Each further failure doubles it, up to a limit.
TRIAL, FIRST_PAUSE, LONGEST_PAUSE = 128, 20, 160


class Pauses:
    """A fixed ``correction`` is the user's own choice, and never pauses."""

    def __init__(self) -> None:
        self._tried = self._left = 0
        self._length = FIRST_PAUSE

    @property
    def paused(self) -> bool:
        return self._left > 0

    def count(self, updates: int, meter: VarianceMeter) -> None:
        """Note updates that have been made, with or without a snapshot."""
        if not self.paused:
            self._tried += updates
            return
        self._left -= updates
        if not self.paused:
            meter.forget()

    def review(self, meter: VarianceMeter, settings: SVRGSettings) -> bool:
        """Call when a snapshot is due. Returns whether to take it."""
        if settings.correction is not None:
            self._left = 0
        elif not self.paused and self._tried >= TRIAL and (removed := meter.share_removed()) is not None:
            self._tried = 0
            if removed >= LEAST_REMOVED:
                self._length = FIRST_PAUSE
            else:
                self._left, self._length = self._length * TRIAL, min(2 * self._length, LONGEST_PAUSE)
                logging.getLogger("sb3_vr").info(
                    "SVRG removes %.0f%% of the variance, so the next %d updates are Adam's.", 100 * removed, self._left
                )
        return not self.paused
