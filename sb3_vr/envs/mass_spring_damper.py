"""Hold a mass on a damped spring away from its rest position."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from sb3_vr.common import checks
from sb3_vr.envs.task import BLUE, GREEN, INK, Task

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

OMEGA, ZETA, DT = 0.5, 0.5, 0.05
FORCES = (-0.3, -0.1, 0.0, 0.1, 0.3)
TARGET = 0.2
OBSERVATION_UNIT = 0.1


def _free_motion() -> np.ndarray:
    """The matrix that moves (x, v) on by DT with no force: the underdamped solution, in closed form."""
    decay, frequency = ZETA * OMEGA, OMEGA * math.sqrt(1 - ZETA**2)
    cos, sin = math.cos(frequency * DT), math.sin(frequency * DT) / frequency
    return math.exp(-decay * DT) * np.array([[cos + decay * sin, sin], [-(OMEGA**2) * sin, cos - decay * sin]])


FREE_MOTION = _free_motion()


class MassSpringDamper(Task):
    """x'' + 2ζωx' + ω²x = a, with the state (x, v) and a reward of exp(-|x - 0.2|).

    :param force_noise: half-width of the uniform noise that is added to the force at each step
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012
    picture_size = (640, 240)
    restart_bounds = (np.array([-1.0, -0.5]), np.array([1.0, 0.5]))
    restart_labels = ("position", "velocity")

    def __init__(self, render_mode: str | None = None, force_noise: float = 0.01) -> None:
        super().__init__(render_mode)
        self.force_noise = checks.number("force_noise", force_noise, high=0.3)
        self.action_space = spaces.Discrete(len(FORCES))
        self.observation_space = spaces.Box(-50.0, 50.0, (2,), np.float32)

    def _start(self) -> np.ndarray:
        return self.np_random.uniform([0.198, -0.01], [0.202, 0.01])

    def _advance(self, action: Any) -> tuple[float, bool]:
        if not self.action_space.contains(action):
            raise ValueError(f"action={action!r} is not valid: give a whole number from 0 to {len(FORCES) - 1}.")
        force = FORCES[action] + self.np_random.uniform(-self.force_noise, self.force_noise)
        # A constant force only moves the rest position.
        rest = np.array([force / OMEGA**2, 0.0])
        self.state = rest + FREE_MOTION @ (self.state - rest)
        return math.exp(-abs(self.state[0] - TARGET)), False

    def _observe(self) -> np.ndarray:
        return (self.state - (TARGET, 0.0)) / OBSERVATION_UNIT

    def _draw(self, pen: ImageDraw) -> None:
        mass, target = 340 + 240 * self.state[0], 340 + 240 * TARGET
        pen.line([(20, 40), (20, 170), (620, 170)], INK, 4)
        pen.line([(target, 50), (target, 200)], GREEN, 3)
        coils = np.linspace(20, mass - 35, 21)
        pen.line([(x, 118 + 10 * (0, 1, 0, -1)[i % 4]) for i, x in enumerate(coils)], INK, 2)
        pen.line([(20, 152), (mass - 35, 152)], INK, 2)
        pen.rectangle([coils[10] - 16, 144, coils[10] + 16, 160], INK)
        pen.rectangle([mass - 35, 100, mass + 35, 168], BLUE)
