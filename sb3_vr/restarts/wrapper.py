"""Start a share of training episodes from states that the policy has visited."""

import math
import warnings
from collections.abc import Iterable
from copy import copy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_vr.common import checks
from sb3_vr.common.names import public
from sb3_vr.common.wrappers import is_sb3_monitor, keeps_episodes, layers_of
from sb3_vr.hosts import simulators
from sb3_vr.hosts.call_stack import Callers, find_callers
from sb3_vr.hosts.workers import Purpose, Question
from sb3_vr.restarts.arguments import check_stack, uniform_box
from sb3_vr.restarts.scores import guard_scores
from sb3_vr.restarts.shim import RestartShim
from sb3_vr.restarts.sparse import explorer
from sb3_vr.restarts.sparse.explorer import Order
from sb3_vr.restarts.sparse.scout import Scout
from sb3_vr.restarts.start_source import Fitter, RestartStats, StartSource
from sb3_vr.restarts.starts import FIT_ROWS, Starts, fit_starts, logger
from sb3_vr.restarts.visitation import RefitSchedule, Visit, VisitPool, thinned_weight

DISTRIBUTIONS = (*explorer.DISTRIBUTIONS, "mixture", "stored", "slides", "uniform")
DEFAULT_GAMMA, DEFAULT_REFIT_EVERY = 0.99, 4_096
# True starts feed the discounted measure.
LONGEST_STREAK = 19
IDLE_EPISODES_BEFORE_WARNING, EPISODES_BEFORE_NOTICE = 200, 2
_SEED_STREAM = 0x5EED  # default_rng(seed) alone would repeat the environment's own numbers


@public()
class VisitedStateReset(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Record visited states, fit a start distribution to them, and restart a share of episodes from it.

    ``info["restarted"]`` is on every reset and step. Restarted episodes are kept out of Stable-Baselines3's scores,
    and a reset with a seed or options is always a true start.

    :param env: the environment; any whose state can be copied, replayed or given by two methods
    :param distribution: ``"auto"``: the mixture where rewards guide the agent, and otherwise the next two.
        ``"rare"``: rarely visited states. ``"path"``: backwards along the best known paths to a success.
        ``"mixture"``: Gaussians fitted to the discounted visitation measure. ``"stored"``: visited
        states, by that measure. ``"slides"``: Gaussians refitted to all recent states after each episode.
        ``"uniform"``: uniform over the state's bounds.
    :param restart_share: the probability that an episode restarts. By default 0.5; 1 for slides and uniform;
        and as the search needs for rare states and paths.
    :param enabled: None restarts only while an SB3 or RLlib learner is collecting. True is for a training loop of your
        own. False records nothing and restarts nothing.
    :param gamma: the measure's discount. By default the SB3 model's where that can be seen, and otherwise 0.99.
    :param n_components: Gaussians in the mixture
    :param refit_every: this environment's steps between fits. By default 4,096; every episode for slides.
    :param pool_size: how many recent states are kept
    :param snap: start only from states that were really visited, even where a drawn vector could be used
    :param bounds: (low, high) for uniform draws, within the environment's own bounds
    """

    def __init__(
        self,
        env: gym.Env,
        distribution: str = "auto",
        restart_share: float | None = None,
        *,
        enabled: bool | None = None,
        gamma: float | None = None,
        n_components: int = 4,
        refit_every: int | None = None,
        pool_size: int = 4_096,
        snap: bool = False,
        bounds: Any = None,
        **unknown: Any,
    ) -> None:
        settings = {
            "distribution": distribution,
            "restart_share": restart_share,
            "enabled": enabled,
            "gamma": gamma,
            "n_components": n_components,
            "refit_every": refit_every,
            "pool_size": pool_size,
            "snap": snap,
            "bounds": bounds,
        }
        checks.known_settings("VisitedStateReset", unknown, settings)
        gym.utils.RecordConstructorArgs.__init__(self, **settings)
        self.distribution = checks.choice("distribution", distribution, DISTRIBUTIONS)
        self._discounted = distribution not in ("slides", "uniform")
        given_share = restart_share is not None
        if restart_share is None:
            restart_share = 0.5 if self._discounted else 1.0
        if refit_every is None:
            refit_every = 1 if distribution == "slides" else DEFAULT_REFIT_EVERY
        self.restart_share = checks.number("restart_share", restart_share, high=1.0)
        self.set_restarts(enabled)
        self._follows_learner = gamma is None
        self.gamma = DEFAULT_GAMMA if gamma is None else checks.number("gamma", gamma, high=1.0)
        n_components = checks.integer("n_components", n_components, high=FIT_ROWS // 10)
        self._fitter = Fitter(
            checks.integer("pool_size", pool_size, high=1e6),
            n_components if distribution in ("auto", "mixture", "slides") else None,
            checks.integer("refit_every", refit_every),
        )
        snap = checks.flag("snap", snap)

        check_stack(env, VisitedStateReset)
        env, self._shim = RestartShim.insert(env)
        self._shim.new_goals = not self._discounted
        access = self._shim.access
        box = uniform_box(access, distribution, bounds)
        self._source = StartSource(access, self._fitter, distribution == "uniform", box, snap)
        self._scout: Scout | None = None
        if distribution in explorer.DISTRIBUTIONS:
            share = self.restart_share if given_share else None
            self._scout = Scout(self._shim, explorer.Explorer(distribution, share, self.gamma))
        gym.Wrapper.__init__(self, env)

        self.restart_stats = RestartStats()
        self._rng = np.random.default_rng()
        self._recording = self._terminated = False
        self._order = Order()
        self._cut_at = math.inf
        self._time = 0  # steps into the episode
        self._outer_limit = math.inf  # of a TimeLimit outside this wrapper, whose truncation is not seen here
        self._horizon = 0  # length of the last true-start episode that was truncated
        self._ending: tuple[Visit | None, float] | None = None
        self._streak = 0  # restarted episodes since the last true start
        self._idle_episodes = 0
        self._wanted_restart = False
        self._adapted_to: tuple[list[gym.Env], bool] | None = None
        self._told: Purpose = Purpose()  # by a parent process or an RLlib runner
        self._unexplained_episodes: float = 0
        self._pooled_until = 0  # the step up to which a RestartCallback does the fitting

    def set_restarts(self, enabled: bool | None) -> None:
        """Switch restarts on or off from the next reset. On a VecEnv: ``env_method("set_restarts", False)``.

        :param enabled: as in the constructor
        """
        self.enabled = None if enabled is None else checks.flag("enabled", enabled)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        callers = find_callers(self)
        self._adapt_to(callers)
        purpose = self._purpose(callers)
        if seed is not None:
            self._rng = np.random.default_rng([seed, _SEED_STREAM])
        training = purpose.learning if self.enabled is None else self.enabled and not purpose.scoring
        # A worker hears who has asked for a reset only afterwards.
        allowed = training and seed is None and not options and not callers.asked_to_reset
        if self.restart_share > 0 and self._time > 0:
            self._note_idleness(allowed or not training)

        self._wanted_restart = False
        self._shim.choose_starts = lambda: self._begin_episode(training, allowed)
        observation, info = self._shim.reset_stack(self.env, seed, options)
        if self._time == 0 and self._scout is not None:
            self._scout.begin(self._order, self._shim.restarted)
            self._cut_at = self._scout.order.limit
        self.restart_stats.replayed_steps = self._shim.access.replayed_steps
        if self._wanted_restart and not self._shim.restarted:
            self._count_fallback()
        question = {"learner_is_collecting": Question("serve", self._told)} if callers.in_worker else {}
        return observation, {**info, **question, "restarted": self._shim.restarted}

    def _purpose(self, callers: Callers) -> Purpose:
        purpose = Purpose.of(callers) if callers.learner is not None or callers.scoring else self._told
        self.follow_gamma(purpose.gamma)
        self._unexplained_episodes += -math.inf if purpose.learning else self._time > 0 and not purpose.scoring
        if self._unexplained_episodes == EPISODES_BEFORE_NOTICE and self.enabled is None:
            self._unexplained_episodes = -math.inf
            warnings.warn(
                "VisitedStateReset sees no learner, so every episode has a true start, as an evaluation needs. In a "
                "training loop of your own, give it enabled=True; to evaluate without this notice, enabled=False.",
                stacklevel=3,
            )
        return purpose

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        restarted = self._shim.restarted
        scout, left = self._scout, None
        if self._recording:
            # A state is recorded as it is left, so no terminal one ever is.
            self._record_visit(restarted)
            left = scout.look(self._time) if scout is not None and scout.is_needed else None
        observation, reward, terminated, truncated, info = self.env.step(action)
        info, self._terminated = {**info, "restarted": restarted}, terminated
        self._time += 1
        if scout is not None and left is not None:
            scout.report(left, action, float(reward), info)
        if self._time >= self._cut_at and not (terminated or truncated):
            truncated = True
            for monitor in filter(is_sb3_monitor, layers_of(self.env)):
                vars(monitor)["needs_reset"] = True
        if self._recording and not self._order.sparse and (terminated or truncated or self._time == self._outer_limit):
            self._record_end(restarted, terminated)
        return observation, reward, terminated, truncated, info

    def _adapt_to(self, callers: Callers) -> None:
        if callers.blind_scorer and self.enabled is not False:
            raise RuntimeError(f"Restarted episodes would be scored: {callers.blind_scorer}.")
        if hasattr(callers.learner, "evaluate_candidates") and self.enabled is not False:
            logger.warning("ARS learns from evaluate_policy's scores, so VisitedStateReset will restart no episode.")
        layers = layers_of(callers.outermost)
        if self._adapted_to == (layers, callers.in_vec_env):
            return
        self._adapted_to = layers, callers.in_vec_env
        guard_scores(layers, self._shim, callers.in_vec_env)
        # A drawn state might lie where a wrapper of the user's ends the episode.
        ours = (VisitedStateReset, RestartShim)
        self._source.unknown_rules = not all(isinstance(each, ours) or keeps_episodes(each) for each in layers[:-1])
        limits = map(simulators.time_limit, layers[: layers.index(self)])
        self._outer_limit = min(limits, default=math.inf)

    def _record_visit(self, restarted: bool) -> None:
        stats = self.restart_stats
        stats.steps += 1
        stats.restarted_steps += restarted
        if self._time == 0:
            stats.episodes += 1
            stats.restarts += restarted
            self._streak = self._streak + 1 if restarted else 0
        if not self._discounted:
            self._keep_state(1.0)
        elif not (restarted or self._order.sparse or (stats.steps - 1) % self._shim.access.stride):
            self._keep_state(thinned_weight(self.gamma**self._time, self._rng))

    def _keep_state(self, weight: float) -> None:
        if weight > 0 and (visit := self._shim.capture()):
            self._fitter.pool.add(visit, weight)

    def _record_end(self, restarted: bool, terminated: bool) -> None:
        if not self._discounted:
            self._keep_state(0.0 if terminated else 1.0)
        elif restarted:
            # An env whose state holds its own clock cuts a restarted episode short: that is not reaching T.
            reached_limit = not terminated and self._time >= self._horizon
            self._ending = self._shim.capture() if reached_limit else None, self.gamma**self._time
        elif not terminated:
            self._horizon = self._time

    def _begin_episode(self, training: bool, allowed: bool) -> Iterable[Visit]:
        """Close the last episode, and offer starts for the next: none for a true start."""
        if self._ending is not None:
            self._fitter.pool.add_ending(*self._ending)
        self._ending, self._time, self._recording = None, 0, training
        self._order = Order(explorer.MIXTURE)
        if self._scout is not None:
            self._order = self._scout.choose(self._rng, self._terminated)
        if self._order.kind != explorer.MIXTURE:
            self._wanted_restart = allowed and self._order.start is not None
            if not (allowed and self._order.start):
                return ()
            self._source.drawn.append(self._order.start.features)
            return [self._order.start]
        needs_true_start = self._streak >= LONGEST_STREAK and self._discounted
        if not allowed or needs_true_start or self._rng.random() >= self.restart_share:
            return ()
        stats = self.restart_stats
        if self._source.needs_visits:
            if self._fitter.schedule.is_due(stats.steps) and stats.steps >= self._pooled_until:
                self._fitter.fit(stats.steps, stats)
            if not self._fitter.has_tried:
                return ()  # nothing has been visited yet
        self._wanted_restart = True
        return self._source.offers(self._rng)

    def _count_fallback(self) -> None:
        self.restart_stats.fallbacks += 1
        count = self.restart_stats.fallbacks
        if math.log10(count).is_integer():
            logger.warning(
                "VisitedStateReset had no valid state to restart from, and used a true start (%d so far). If this "
                "goes on, check the states for NaN, and that the bounds hold states that are not terminal.",
                count,
            )

    def _note_idleness(self, as_intended: bool) -> None:
        self._idle_episodes = 0 if as_intended else self._idle_episodes + 1
        if self._idle_episodes == IDLE_EPISODES_BEFORE_WARNING:
            logger.warning(
                "VisitedStateReset has restarted none of the last %d episodes, since each reset had a seed or "
                "options. Give the seed to the first reset only.",
                self._idle_episodes,
            )

    # RestartCallback and plot_starts call the rest by name, through a VecEnv and across processes.

    def serve(self, purpose: Purpose) -> None:
        """Be told what the steps are for, where that cannot be seen from here."""
        self._told = purpose
        self.follow_gamma(purpose.gamma)
        if self._time == 0 and self.enabled is None:
            self._recording = purpose.learning

    def follow_gamma(self, gamma: float | None) -> None:
        """Take the learner's discount, unless one was given."""
        if self._follows_learner and gamma is not None:
            self.gamma = gamma
            if self._scout is not None:
                self._scout.explorer.gamma = gamma

    def take_order(self, order: Order) -> None:
        """Start the next episode as a learner's explorer says, and report each step in its info from now on."""
        assert self._scout is not None
        self._scout.take_order(order)

    def end_orders(self, guided: bool, sketch: dict[str, np.ndarray] | None) -> None:
        assert self._scout is not None
        self._scout.end_orders(guided, sketch)

    def search_figures(self) -> dict[str, float]:
        return self._scout.explorer.figures() if self._scout is not None and self._scout.explorer.sparse else {}

    def current_search(self) -> dict[str, np.ndarray] | None:
        return self._scout.sketch() if self._scout is not None else None

    def describe_restarts(self) -> dict[str, Any]:
        """What another process needs in order to fit starts for this environment."""
        access = self._shim.access
        fitter = copy(self._fitter)
        fitter.pool, fitter.schedule, fitter.starts = VisitPool(fitter.pool.size), copy(fitter.schedule), None
        name = self.spec.id if self.spec else type(access.env).__name__
        return {
            "task": f"{name} with {len(access.labels)} state values" if access.labels else name,
            "labels": list(access.labels),
            "explorer": self._scout and self.enabled is not False and self._scout.explorer.blank(),
            "fitter": fitter if self._source.needs_visits and self.restart_share > 0 else None,
        }

    def leave_fits_to_pool(self, pooled: bool) -> None:
        """Stop or resume fitting here. The stop lapses by itself, since a run that raises never lifts it."""
        pause = 2 * max(self._fitter.schedule.every, DEFAULT_REFIT_EVERY)
        self._pooled_until = self.restart_stats.steps + pause if pooled else 0

    def hand_over_visits(self) -> VisitPool:
        """Give up the visits so far, to be pooled."""
        pool, self._fitter.pool = self._fitter.pool, VisitPool(self._fitter.pool.size)
        return pool

    def adopt_starts(self, starts: Starts | None, schedule: RefitSchedule) -> None:
        """Restart from starts that were fitted elsewhere."""
        self._fitter.starts = starts or self._fitter.starts
        self._fitter.schedule, self._fitter.has_tried = copy(schedule), True
        self.leave_fits_to_pool(True)

    def current_starts(self) -> tuple[Starts | None, list[np.ndarray]]:
        """The fitted starts, and the features of the latest draws. Calling this does not change the run."""
        fitter = self._fitter
        return fitter.starts or fit_starts(fitter.pool, fitter.n_components, seed=0), list(self._source.drawn)
