"""State access for MiniGrid. A reset with the same random numbers rebuilds the layout, so a state is what has moved."""

import zlib
from collections.abc import Hashable
from typing import Any

from sb3_vr.restarts.state_access.base import Restored, StateAccess
from sb3_vr.restarts.state_access.general import Copied

_SCENERY = ("wall", "floor", "lava", "goal")


class _Grid(StateAccess):
    """Where each loose object lies is left out of the features, or dropping one would pass for finding a new place."""

    labels = ("x", "y", "direction", "carried", "in front", "locked doors")
    takes_new_goal, is_dear = False, True

    def reset(self, **arguments: Any) -> Restored:
        result = super().reset(**arguments)
        self._layout = zlib.crc32(self.env.grid.encode().tobytes() + str(self.env.mission).encode())
        self._find_things()
        return result

    def _find_things(self) -> None:
        self._things = [each for each in self.env.grid.grid if each is not None and each.type not in _SCENERY]
        self._things += [each.contains for each in self._things if each.contains is not None]
        self._doors = [each for each in self._things if each.type == "door"]

    def context(self) -> Hashable:
        return self._layout

    def features(self, observation: Any) -> Any:
        env = self.env
        x, y = env.agent_pos
        ahead = (x + (1, 0, -1, 0)[env.agent_dir], y + (0, 1, 0, -1)[env.agent_dir])
        inside = 0 <= ahead[0] < env.grid.width and 0 <= ahead[1] < env.grid.height
        things = [each.encode() if each else (0, 0, 0) for each in (env.carrying, inside and env.grid.get(*ahead))]
        codes = [100 * kind + 10 * colour + state for kind, colour, state in things]
        return x, y, env.agent_dir, *codes, sum(door.is_locked for door in self._doors)


class MiniGrid(_Grid):
    """The package's own tasks. The step count, like any time limit, starts from zero."""

    def capture(self, observation: Any) -> tuple[Any, Any]:
        env = self.env
        places = {id(each): place for place, each in enumerate(env.grid.grid) if each is not None}
        state = (
            (*map(int, env.agent_pos), env.agent_dir),
            tuple(-2 if each is env.carrying else places.get(id(each), -1) for each in self._things),
            tuple((door.is_open, door.is_locked) for door in self._doors),
        )
        return self.features(observation), state

    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        env, ((x, y, direction), places, doors) = self.env, state
        if (len(places), len(doors)) != (len(self._things), len(self._doors)):
            return None
        moved = set(map(id, self._things))
        env.grid.grid[:] = [None if id(each) in moved else each for each in env.grid.grid]
        for thing, place in zip(self._things, places, strict=True):
            if place >= 0:
                env.grid.grid[place], thing.cur_pos = thing, (place % env.grid.width, place // env.grid.width)
            elif place == -2:
                env.carrying, thing.cur_pos = thing, (-1, -1)
        for door, flags in zip(self._doors, doors, strict=True):
            door.is_open, door.is_locked = flags
        env.agent_pos, env.agent_dir = (x, y), direction
        return env.gen_obs(), {}


class CopiedGrid(_Grid, Copied):
    """BabyAI's tasks and users' own, which may keep more."""

    def restore(self, state: Any, new_goal: bool) -> Restored:
        restored = Copied.restore(self, state, new_goal)
        self.env.step_count = 0
        self._find_things()
        return restored


def grid_access(env: Any) -> StateAccess:
    home = type(env).__module__
    return (MiniGrid if home.startswith("minigrid.envs.") and "babyai" not in home else CopiedGrid)(env)
