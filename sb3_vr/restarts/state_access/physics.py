"""State access for MuJoCo tasks. Only visited states are restored: MuJoCo accepts impossible ones without a word."""

from collections.abc import Hashable
from copy import copy, deepcopy
from itertools import product
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

from sb3_vr.hosts import simulators
from sb3_vr.restarts.state_access.base import Restored, StateAccess

# All that the next step depends on: the time, then qpos and qvel, then the rest, with the solver's warm start.
FULL_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
# A step leaves these one substep old. Observations and the next reward read them, so they are kept as they were.
_DERIVED = ("xpos", "xipos", "site_xpos", "cinert", "cvel", "cfrc_ext", "qfrc_actuator", "qfrc_constraint")


def _read_derived(env: Any) -> np.ndarray:
    return np.concatenate(attrgetter(*_DERIVED)(env.data), axis=None)


def _write_derived(env: Any, values: np.ndarray) -> None:
    arrays = [getattr(env.data, name) for name in _DERIVED]
    for array, part in zip(arrays, np.split(values, np.cumsum([array.size for array in arrays])[:-1]), strict=True):
        array.flat = part


def _read_physics(env: Any) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(env.model, FULL_STATE))
    mujoco.mj_getState(env.model, env.data, state, FULL_STATE)
    return state


def _write_physics(env: Any, state: np.ndarray) -> None:
    mujoco.mj_setState(env.model, env.data, state, FULL_STATE)
    mujoco.mj_forward(env.model, env.data)
    mujoco.mj_rnePostConstraint(env.model, env.data)
    # Some versions of mj_forward overwrite the warm start.
    mujoco.mj_setState(env.model, env.data, state, FULL_STATE)


def _plain_attributes(env: Any) -> dict[str, Any]:
    return {
        name: value for name, value in vars(env).items() if isinstance(value, int | float | np.generic | np.ndarray)
    }


def _changed(now: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {name: copy(value) for name, value in now.items() if not np.array_equal(value, before.get(name, ()))}


class Mujoco(StateAccess):
    """Any ``MujocoEnv``."""

    stride = 3
    observes_anew = False  # a sensor's reading may be one substep old

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        model = env.model
        joints = [model.joint(index).name for index in range(model.njnt)]
        owners = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
        self._goal_columns = np.flatnonzero([joints[joint].startswith(("target", "goal")) for joint in owners])
        # Where a walker stands on an endless floor says nothing about its state.
        skipped = 0 if not simulators.is_walker(env) else 1 if joints[0] == "rootx" else 2
        self._fitted_columns = slice(1 + skipped, 1 + model.nq + model.nv)
        self.labels = [f"qpos[{i}]" for i in range(skipped, model.nq)] + [f"qvel[{i}]" for i in range(model.nv)]
        # An env that cannot be asked for its observation gets back the one that was seen, which holds the old goal.
        self._observes = simulators.can_observe(env)
        self.takes_new_goal = self._observes
        # Users' envs keep state in attributes too, such as the last position for a velocity reward.
        self._has_attributes = not type(env).__module__.startswith("gymnasium.")
        self._after_reset: dict[str, Any] = {}
        self._set_by_reset: set[str] = set()

    def reset(self, **arguments: Any) -> Restored:
        if not self._has_attributes:
            return super().reset(**arguments)
        before = deepcopy(_plain_attributes(self.env))
        result = super().reset(**arguments)
        self._after_reset = deepcopy(_plain_attributes(self.env))
        self._set_by_reset.update(_changed(self._after_reset, before))
        return result

    def capture(self, observation: Any) -> tuple[Any, Any]:
        state: dict[str, Any] = {"physics": _read_physics(self.env), "derived": _read_derived(self.env)}
        if self._has_attributes:
            state["attributes"] = _changed(_plain_attributes(self.env), self._after_reset)
        if not self._observes:
            state["observation"] = deepcopy(observation)
        return state["physics"][self._fitted_columns], state

    def restore(self, state: Any, new_goal: bool) -> Restored:
        physics = state["physics"].copy()
        if new_goal:
            physics[1 + self._goal_columns] = self.env.data.qpos[self._goal_columns]
        _write_physics(self.env, physics)
        if "derived" in state and not new_goal:
            _write_derived(self.env, state["derived"])
        # What steps change and resets leave alone, such as a count of all steps, belongs to the run and goes on.
        for name, value in state.get("attributes", {}).items():
            if name in self._set_by_reset:
                setattr(self.env, name, copy(value))
        observation = simulators.observation(self.env) if self._observes else deepcopy(state["observation"])
        return observation, simulators.mujoco_reset_info(self.env)


class _Maze(StateAccess):
    GOAL_RADIUS = 0.45

    def context(self) -> Hashable:
        env = self.env
        if env.goal is not getattr(self, "_goal", None):
            self._goal, self._goal_cell = env.goal, tuple(env.maze.cell_xy_to_rowcol(env.goal).astype(int).tolist())
        return self._goal_cell

    def _arrive(self, state: Any, new_goal: bool, body_observation: np.ndarray) -> Restored | None:
        env = self.env
        if not new_goal:
            env.goal = state["goal"].copy()
            env.update_target_site_pos()
        observation = simulators.observation(env, body_observation)
        position = observation["achieved_goal"]
        if env.compute_terminated(position, env.goal, {}):
            return None
        return observation, {"success": bool(np.linalg.norm(position - env.goal) <= self.GOAL_RADIUS)}


class AntMaze(_Maze):
    """The ant mazes of Gymnasium-Robotics."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        model = env.ant_env.model
        self.labels = ["x", "y", *(f"qpos[{i}]" for i in range(2, model.nq)), *(f"qvel[{i}]" for i in range(model.nv))]

    def capture(self, observation: Any) -> tuple[Any, Any]:
        ant = self.env.ant_env
        return ant.state_vector(), {
            "physics": _read_physics(ant),
            "derived": _read_derived(ant),
            "goal": self.env.goal.copy(),
        }

    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        ant = self.env.ant_env
        _write_physics(ant, state["physics"])
        _write_derived(ant, state["derived"])
        return self._arrive(state, new_goal, simulators.observation(ant))


class PointMaze(_Maze):
    """The point mazes of Gymnasium-Robotics."""

    labels = ("x", "y", "x velocity", "y velocity")
    TOP_SPEED, BALL_RADIUS = 5.0, 0.1

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        maze = env.maze
        high = np.array([maze.x_map_center, maze.y_map_center, self.TOP_SPEED, self.TOP_SPEED])
        high[:2] -= 2 * self.BALL_RADIUS
        self.bounds = -high, high

    def is_valid(self, vector: np.ndarray) -> bool:
        maze = self.env.maze
        corners = vector[:2] + self.BALL_RADIUS * np.array(list(product((-1, 1), repeat=2)))
        return all(maze.maze_map[row][column] != 1 for row, column in map(maze.cell_xy_to_rowcol, corners))

    def from_vector(self, vector: np.ndarray) -> Any:
        return None if super().from_vector(vector) is None else {"motion": vector}

    def capture(self, observation: Any) -> tuple[Any, Any]:
        state = {"physics": _read_physics(self.env), "goal": self.env.goal.copy()}
        return self.env.point_env.state_vector(), state

    def restore(self, state: Any, new_goal: bool) -> Restored | None:
        env = self.env
        if "motion" in state:
            env.point_env.set_state(*np.split(state["motion"], 2))
        else:
            _write_physics(env, state["physics"])
        return self._arrive(state, new_goal, env.point_env.state_vector())
