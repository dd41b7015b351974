"""Pool VisitedStateReset's states across workers, log its figures, and keep its starts in checkpoints."""

from dataclasses import astuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_vr.common.names import public
from sb3_vr.restarts.start_source import Fitter, RestartStats
from sb3_vr.restarts.starts import logger
from sb3_vr.restarts.starts_format import dump_starts, load_starts
from sb3_vr.restarts.visitation import VisitPool

# SB3 writes a model's text attributes into every checkpoint as they are, and `load` brings them back.
SAVED_STARTS = "restart_starts"
# A2C's rollouts are a few steps long, and each look at the workers is a round trip.
STEPS_BETWEEN_LOGS = 128


@public()
class RestartCallback(BaseCallback):
    """Fit one start distribution to the states of all training envs, and carry it in the model's checkpoints.

    It logs ``restart/episode_share``, ``restart/step_share``, ``restart/fallbacks``, ``restart/fits`` and
    ``restart/fit_seconds``, all counted from the start of this ``learn`` call.

    :param verbose: as for any SB3 callback
    """

    _fitter: Fitter | None

    def _on_training_start(self) -> None:
        env = self.training_env
        # Asking a subprocess for a method that it lacks would kill it.
        if not env.has_attr("hand_over_visits"):
            raise TypeError(
                "RestartCallback needs every training env to be wrapped in VisitedStateReset. "
                "Wrap it, or in a zoo config add: env_wrapper: sb3_vr.VisitedStateReset"
            )
        env.env_method("follow_gamma", getattr(self.model, "gamma", None))
        description = env.env_method("describe_restarts", indices=[0])[0]
        self._task = description["task"]
        self._own_stats = RestartStats()
        self._stats_at_start = self._worker_totals()
        # Counted as one env counts them, so that many short `learn` calls fit as often as one long one.
        self._steps = env.get_attr("restart_stats", indices=[0])[0].steps
        self._logged_at = self._steps - STEPS_BETWEEN_LOGS
        self._can_save = True
        self._fitter = fitter = description["fitter"]
        if fitter is not None:
            fitter.pool = VisitPool(fitter.pool.size * env.num_envs)
            env.env_method("leave_fits_to_pool", True)
            if hasattr(self.model, SAVED_STARTS):
                self._resume(fitter)

    def _resume(self, fitter: Fitter) -> None:
        try:
            fitter.starts = load_starts(getattr(self.model, SAVED_STARTS), self._task)
        except ValueError as error:
            logger.warning("The model's saved starts are not used, since %s. Restarts begin afresh.", error)
            return
        if fitter.n_components is None:
            fitter.starts.mixture = None
        if not fitter.has_tried:
            fitter.schedule.resumed(self._steps)
        self.training_env.env_method("adopt_starts", fitter.starts, fitter.schedule)

    def _on_step(self) -> bool:
        self._steps += 1
        # Starts are drawn only when an episode ends, so there is no use in fitting more often.
        if self._fitter and self._fitter.schedule.is_due(self._steps) and np.any(self.locals.get("dones", False)):
            self._refit(self._fitter)
        return True

    def _on_training_end(self) -> None:
        self.training_env.env_method("leave_fits_to_pool", False)

    def _refit(self, fitter: Fitter) -> None:
        for pool in self.training_env.env_method("hand_over_visits"):
            fitter.pool.extend(pool)
        if len(fitter.pool) == 0:  # restarts are switched off
            return
        fitter.fit(self._steps, self._own_stats)
        starts = fitter.starts
        self.training_env.env_method("adopt_starts", starts, fitter.schedule)
        if starts is not None and self._can_save:
            try:
                setattr(self.model, SAVED_STARTS, dump_starts(starts, self._task))
            except TypeError as error:
                self._can_save = False
                logger.warning("Checkpoints will not hold the start distribution. %s", error)

    def _worker_totals(self) -> np.ndarray:
        return np.sum([astuple(stats) for stats in self.training_env.get_attr("restart_stats")], axis=0)

    def _on_rollout_end(self) -> None:
        if self._steps - self._logged_at >= STEPS_BETWEEN_LOGS:
            self._logged_at = self._steps
            self._totals = RestartStats(*(self._worker_totals() - self._stats_at_start + astuple(self._own_stats)))
            self._search = self.training_env.env_method("search_figures", indices=[0])[0]
        totals = self._totals
        for name, value in self._search.items():
            self.logger.record(f"restart/{name}", value)
        self.logger.record("restart/replayed_steps", int(totals.replayed_steps))
        self.logger.record("restart/episode_share", totals.restarts / max(totals.episodes, 1))
        self.logger.record("restart/step_share", totals.restarted_steps / max(totals.steps, 1))
        self.logger.record("restart/fallbacks", int(totals.fallbacks))
        self.logger.record("restart/fits", int(totals.fits))
        self.logger.record("restart/fit_seconds", float(totals.fit_seconds))
