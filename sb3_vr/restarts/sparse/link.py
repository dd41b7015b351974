"""One explorer, in the learner's process, for all of its envs. Steps come in their infos, and orders go back."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from sb3_vr.restarts.sparse.explorer import TRUE, Episode, Explorer, Order
from sb3_vr.restarts.visitation import Visit

INFO_KEY = "restart_step"
# An endless episode is taken in by parts.
LONGEST_PART = 4096


class Step(NamedTuple):
    """The state that a step left, and how its episode began."""

    state: np.ndarray
    context: Hashable
    visit: Visit | None
    kind: int
    world: int
    depth: int

    def __deepcopy__(self, memo: dict[int, Any]) -> Step:
        return self  # DummyVecEnv copies every info, and nothing writes to this


class Feed:
    """Gathers one env's steps into episodes for an explorer."""

    def __init__(self, explorer: Explorer) -> None:
        self.explorer = explorer
        self._episode: Episode | None = None

    def add(self, step: Step, action: Any, reward: float, observation: Any = None) -> None:
        if self._episode is not None and len(self._episode) == LONGEST_PART:
            self.end(False)
        if self._episode is None:
            self._episode = Episode(step.kind, step.world, step.depth)
        episode = self._episode
        episode.states.append(step.state)
        episode.contexts.append(step.context)
        episode.visits.append(step.visit)
        episode.actions.append(action)
        episode.rewards.append(reward)
        if observation is not None:
            episode.observations.append(observation)

    def end(self, terminated: bool) -> None:
        episode, self._episode = self._episode, None
        if episode is not None:
            episode.terminated = terminated
            self.explorer.add(episode)


class Link:
    """:param env: an SB3 VecEnv whose envs all hold a VisitedStateReset"""

    def __init__(self, env: Any, explorer: Explorer, rng: np.random.Generator) -> None:
        self.env, self.explorer, self._rng = env, explorer, rng
        self._feeds = [Feed(explorer) for _ in range(env.num_envs)]
        self.is_open = True
        self.kinds = np.full(env.num_envs, TRUE)  # of the episodes under way
        self._ordered = self.kinds.copy()
        for index in range(env.num_envs):
            self._send_order(index)

    def _send_order(self, index: int) -> None:
        order: Order = self.explorer.next_order(self._rng)
        self._ordered[index] = order.kind
        self.env.env_method("take_order", order, indices=[index])

    def add(self, actions: Any, rewards: Any, dones: Any, infos: Any, observations: Any = None) -> list[Step | None]:
        """One step of the VecEnv, with rewards in the env's own units. Returns what the infos said of it."""
        steps = [info.pop(INFO_KEY, None) for info in infos]
        for index, (step, feed) in enumerate(zip(steps, self._feeds, strict=True)):
            if step is not None:
                self.kinds[index] = step.kind
                feed.add(step, actions[index].copy(), float(rewards[index]), observations and observations[index])
            if dones[index]:
                feed.end(not infos[index].get("TimeLimit.truncated", False))
                self.kinds[index] = self._ordered[index]
                self._send_order(index)
        if self.explorer.guided:
            self.close()
        return steps

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            for feed in self._feeds:
                feed.end(False)
            self.env.env_method("end_orders", self.explorer.guided, sketch_of(self.explorer))


def sketch_of(explorer: Explorer) -> dict[str, np.ndarray] | None:
    """For a plot of the world in hand: its cells' states and visits, and the states along its best way."""
    worlds = [world for world in explorer.worlds.values() if any(world.starts)]
    if not worlds:
        return None
    world = max(reversed(worlds), key=lambda world: bool(world.way))
    kept = {cell: start.features for cell, start in enumerate(world.starts) if start is not None}
    return {
        "states": np.array(list(kept.values())),
        "visits": np.array(world.visits)[list(kept)],
        "way": np.array([kept[cell] for cell in world.best_path() if cell in kept]),
    }
