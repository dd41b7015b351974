"""What the three tasks share: a state vector that can be read and written, and a picture of it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sb3_vr.common import checks

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

PAPER, INK, BLUE, GREEN, RED = "#f8f8f4", "#30343c", "#2868b0", "#2c9858", "#d04838"


class Task(gym.Env, ABC):
    """A task whose whole state is the vector ``state``.

    :param render_mode: ``"rgb_array"``, ``"human"`` (a pygame window) or None
    """

    picture_size: tuple[int, int]
    state: np.ndarray

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode is not None:
            checks.choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self._window: Any = None
        self._clock: Any = None

    @abstractmethod
    def _start(self) -> np.ndarray:
        """Draw a true start."""

    @abstractmethod
    def _advance(self, action: Any) -> tuple[float, bool]:
        """Move ``state`` on by one step; return the reward and whether the episode is over."""

    @abstractmethod
    def _observe(self) -> np.ndarray:
        """The state, scaled for a network."""

    @abstractmethod
    def _draw(self, pen: ImageDraw) -> None:
        """Paint the state."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self._start()
        return self._show(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated = self._advance(action)
        return self._show(), reward, terminated, False, {}

    def get_restart_state(self) -> np.ndarray:
        return self.state.copy()

    def set_restart_state(self, state: np.ndarray) -> np.ndarray:
        self.state = np.array(state, dtype=np.float64)
        return self._show()

    def _show(self) -> np.ndarray:
        if self.render_mode == "human":
            self.render()
        return self._observe().astype(np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from PIL import Image, ImageDraw

        picture = Image.new("RGB", self.picture_size, PAPER)
        self._draw(ImageDraw.Draw(picture))
        if self.render_mode == "rgb_array":
            return np.array(picture)

        import pygame

        if self._window is None:
            pygame.display.init()
            self._window, self._clock = pygame.display.set_mode(self.picture_size), pygame.time.Clock()
        self._window.blit(pygame.image.frombuffer(picture.tobytes(), self.picture_size, "RGB"), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(self.metadata["render_fps"])
        return None

    def close(self) -> None:
        if self._window is not None:
            import pygame

            pygame.display.quit()
            self._window = self._clock = None


def unit_command(action: Any) -> float:
    """The one number in a ``Box(-1, 1)`` action, clipped to that range."""
    values = np.asarray(action, dtype=np.float64)
    if values.size != 1 or np.isnan(values).any():
        raise ValueError(f"action={action!r} is not valid: give one number from -1 to 1.")
    return min(max(values.item(), -1.0), 1.0)
