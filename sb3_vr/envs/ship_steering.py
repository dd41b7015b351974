"""Steer a slow-turning ship through a gate."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from sb3_vr.common import checks
from sb3_vr.envs.task import BLUE, GREEN, INK, Task, unit_command

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

FIELD, SPEED, MAX_TURN, LAG = 150.0, 3.0, math.pi / 12, 5.0
SUBSTEPS, DT = 3, 0.2
# The gate runs from (100, 120) to (120, 100), on the line x + y = 220.
GATE_NEAR, GATE_FAR = 100.0, 120.0


def _crosses_gate(x: float, y: float, new_x: float, new_y: float) -> bool:
    before, after = x + y - GATE_NEAR - GATE_FAR, new_x + new_y - GATE_NEAR - GATE_FAR
    return (before < 0) != (after < 0) and GATE_NEAR <= x + (new_x - x) * before / (before - after) <= GATE_FAR


class ShipSteering(Task):
    """The state is (x, y, heading, turn rate). A step pays -1, leaving the field -100, and the gate 0.

    :param start_heading: radians from the x axis, from 0 to π/2; by default it is drawn uniformly from that range
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    picture_size = (496, 496)
    restart_bounds = (np.array([0.0, 0.0, -math.pi, -MAX_TURN]), np.array([FIELD, FIELD, math.pi, MAX_TURN]))
    restart_labels = ("x", "y", "heading", "turn rate")

    def __init__(self, render_mode: str | None = None, start_heading: float | None = None) -> None:
        super().__init__(render_mode)
        if start_heading is not None:
            start_heading = checks.number("start_heading", start_heading, high=math.pi / 2)
        self.start_heading = start_heading
        self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = spaces.Box(-4.0, 4.0, (5,), np.float32)

    def _start(self) -> np.ndarray:
        heading = self.np_random.uniform(0, math.pi / 2) if self.start_heading is None else self.start_heading
        return np.array([0.0, 0.0, heading, 0.0])

    def _advance(self, action: Any) -> tuple[float, bool]:
        command = MAX_TURN * unit_command(action)
        for _ in range(SUBSTEPS):
            x, y, heading, rate = self.state.tolist()
            new_x, new_y = x + SPEED * math.cos(heading) * DT, y + SPEED * math.sin(heading) * DT
            heading = math.remainder(heading + rate * DT, math.tau)
            self.state = np.array([new_x, new_y, heading, rate + (command - rate) * DT / LAG])
            if not (0 <= new_x <= FIELD and 0 <= new_y <= FIELD):
                return -100.0, True
            if _crosses_gate(x, y, new_x, new_y):
                return 0.0, True
        return -1.0, False

    def _observe(self) -> np.ndarray:
        x, y, heading, rate = self.state
        middle = (GATE_NEAR + GATE_FAR) / 2
        # The heading is given against the line to the gate, which is what the helm has to correct.
        error = heading - math.atan2(middle - y, middle - x)
        return np.array(
            [2 * x / FIELD - 1, 2 * y / FIELD - 1, math.cos(error), 3 * math.sin(error), 3 * rate / MAX_TURN]
        )

    def _draw(self, pen: ImageDraw) -> None:
        def pixel(x: float, y: float) -> tuple[float, float]:
            return 23 + 3 * x, 473 - 3 * y

        x, y, heading, _ = self.state
        pen.rectangle([pixel(0, FIELD), pixel(FIELD, 0)], outline=INK, width=2)
        pen.line([pixel(GATE_NEAR, GATE_FAR), pixel(GATE_FAR, GATE_NEAR)], GREEN, 5)
        hull = [(6, heading), (4, heading + 2.5), (4, heading - 2.5)]
        pen.polygon([pixel(x + size * math.cos(angle), y + size * math.sin(angle)) for size, angle in hull], BLUE)
