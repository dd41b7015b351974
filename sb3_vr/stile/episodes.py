"""Assemble episodes from the chunks that rollouts cut them into."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from sb3_vr.common.trajectory import Trajectory


@dataclass
class OpenEpisode:
    """What is known of an episode so far. It holds under two stretches of steps, however long it runs."""

    whole: bool  # seen from its first step
    length: int = 0
    previous: Trajectory | None = None
    pending: Trajectory | None = None
    # From the latest chunk: stretches for the store, and those that may be ranked.
    stored: list[Trajectory] = field(default_factory=list)
    ranked: list[Trajectory] = field(default_factory=list)


class EpisodeAssembler:
    """:param horizon: an episode longer than this is handed on in stretches of this length"""

    def __init__(self, horizon: int) -> None:
        self.horizon = horizon
        self.open: dict[Hashable, OpenEpisode] = {}

    def add(self, key: Hashable, chunk: Trajectory) -> OpenEpisode:
        """Continue the episode known as ``key`` with ``chunk``, and return it."""
        episode = self.open.pop(key, None)
        if episode is None or chunk.first:
            episode = OpenEpisode(whole=chunk.first)
        if not chunk.ended:
            self.open[key] = episode
        episode.length += len(chunk)
        steps = chunk if episode.pending is None else episode.pending.then(chunk)
        stretches = [steps.part(start, start + self.horizon) for start in range(0, len(steps), self.horizon)]
        episode.pending = None if chunk.ended or len(stretches[-1]) == self.horizon else stretches.pop()
        episode.stored, episode.ranked = stretches, []
        for stretch in stretches:
            ranked = stretch
            if len(stretch) < self.horizon and episode.previous is not None:
                # A short remainder would not compare with full stretches, so it borrows the steps before it.
                ranked = episode.previous.part(len(stretch), self.horizon).then(stretch)
            if not chunk.restarted and (ranked.first or len(ranked) == self.horizon):
                episode.ranked.append(ranked)
            episode.previous = stretch
        return episode
