"""Slide a bar under falling fruit."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from sb3_vr.envs.task import BLUE, GREEN, RED, Task, unit_command

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

FIELD, BAR_WIDTH, BAR_HEIGHT, FRUIT = 640, 128, 26, 38
MAX_PUSH, DRAG, FALL, LIVES = 13.44, 0.9, 18.24, 3
TOP_SPEED = MAX_PUSH * DRAG / (1 - DRAG)
BAR_LEFT, BAR_RIGHT = BAR_WIDTH / 2, FIELD - BAR_WIDTH / 2
# Centres of a new fruit. Heights are measured down from the top edge.
FRUIT_LOW, FRUIT_HIGH = (FRUIT / 2, -FIELD / 2), (FIELD - FRUIT / 2, -FRUIT)


def _touches(bar_x: float, fruit_x: float, fruit_y: float) -> bool:
    return bool(abs(fruit_x - bar_x) < (BAR_WIDTH + FRUIT) / 2 and fruit_y + FRUIT / 2 > FIELD - BAR_HEIGHT)


class Catcher(Task):
    """The state is (bar x, bar velocity, fruit x, fruit y, lives). A step pays 1, a catch 2 more, a miss 2 less."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    picture_size = (FIELD, FIELD)
    restart_bounds = (
        np.array([BAR_LEFT, -TOP_SPEED, *FRUIT_LOW, 0.501]),
        np.array([BAR_RIGHT, TOP_SPEED, FRUIT_HIGH[0], FIELD, LIVES + 0.499]),
    )
    restart_labels = ("bar x", "bar velocity", "fruit x", "fruit y", "lives")

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = spaces.Box(-5.0, 5.0, (5,), np.float32)

    def _start(self) -> np.ndarray:
        return np.array([FIELD / 2, 0.0, *self.np_random.uniform(FRUIT_LOW, FRUIT_HIGH), LIVES])

    def _advance(self, action: Any) -> tuple[float, bool]:
        bar_x, velocity, fruit_x, fruit_y, lives = self.state.tolist()
        velocity = DRAG * (velocity + MAX_PUSH * unit_command(action))
        bar_x += velocity
        if not BAR_LEFT <= bar_x <= BAR_RIGHT:
            bar_x, velocity = min(max(bar_x, BAR_LEFT), BAR_RIGHT), 0.0
        fruit_y += FALL
        caught = _touches(bar_x, fruit_x, fruit_y)
        missed = not caught and fruit_y > FIELD
        if caught or missed:
            fruit_x, fruit_y = self.np_random.uniform(FRUIT_LOW, FRUIT_HIGH)
        lives -= missed
        self.state = np.array([bar_x, velocity, fruit_x, fruit_y, lives])
        return 1.0 + 2 * caught - 2 * missed, lives <= 0

    def is_valid_restart_state(self, state: np.ndarray) -> bool:
        return not _touches(state[0], state[2], state[3])

    def set_restart_state(self, state: np.ndarray) -> np.ndarray:
        return super().set_restart_state(np.array([*state[:4], round(state[4])]))

    def _observe(self) -> np.ndarray:
        bar_x, velocity, fruit_x, fruit_y, lives = self.state
        half = FIELD / 2
        return np.array([bar_x / half - 1, velocity / 40, (fruit_x - bar_x) / BAR_WIDTH, fruit_y / half - 1, lives - 2])

    def _draw(self, pen: ImageDraw) -> None:
        bar_x, _, x, y, lives = self.state
        pen.rectangle([bar_x - BAR_WIDTH / 2, FIELD - BAR_HEIGHT, bar_x + BAR_WIDTH / 2, FIELD], BLUE)
        pen.rounded_rectangle([x - FRUIT / 2, y - FRUIT / 2, x + FRUIT / 2, y + FRUIT / 2], 10, RED)
        for life in range(int(lives)):
            pen.ellipse([12 + 24 * life, 12, 28 + 24 * life, 28], GREEN)
