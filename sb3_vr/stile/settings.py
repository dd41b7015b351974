"""STILE's settings, under the same names and defaults in every host."""

from dataclasses import dataclass
from typing import Any

import psutil

from sb3_vr.common import checks
from sb3_vr.stile.stitching import METRICS


@dataclass(frozen=True)
class ImitationSettings(checks.Settings):
    """:class:`sb3_vr.STILE` says what each means."""

    nu: float | None = None
    stitching: bool | None = None
    threshold: float | None = None
    metric: str = "l2"
    horizon: int = 1000
    store_size: int = 4096
    store_best: int = 5
    n_elites: int = 10
    n_neighbours: int = 6
    epsilon_unused: float = 0.01
    epsilon_used: float = 0.1
    synthesis_interval: int = 8192
    discriminator_lr: float = 3e-4
    imitation_reward: str = "auto"
    credit: str = "auto"

    def __post_init__(self) -> None:
        clean: dict[str, Any] = {
            "nu": None if self.nu is None else checks.number("nu", self.nu, 0, 1),
            "stitching": None if self.stitching is None else checks.flag("stitching", self.stitching),
            "threshold": None if self.threshold is None else checks.number("threshold", self.threshold),
            "metric": checks.choice("metric", self.metric, METRICS),
            "horizon": checks.integer("horizon", self.horizon, 2),
            "store_size": checks.integer("store_size", self.store_size, 2),
            "store_best": checks.integer("store_best", self.store_best, 0, 10_000),
            "n_elites": checks.integer("n_elites", self.n_elites, 1, 10_000),
            "n_neighbours": checks.integer("n_neighbours", self.n_neighbours, 1, 1000),
            "epsilon_unused": checks.number("epsilon_unused", self.epsilon_unused, 0, 1),
            "epsilon_used": checks.number("epsilon_used", self.epsilon_used, 0, 1),
            "synthesis_interval": checks.integer("synthesis_interval", self.synthesis_interval),
            "discriminator_lr": checks.number("discriminator_lr", self.discriminator_lr, above=True),
            "imitation_reward": checks.choice(
                "imitation_reward", self.imitation_reward, ("auto", "survival", "haste", "constant")
            ),
            "credit": checks.choice("credit", self.credit, ("auto", "model", "even", "none")),
        }
        self.__dict__.update(clean)

    @property
    def pays_in_advance(self) -> bool:
        return self.nu != 0 if self.credit == "auto" else self.credit != "none"

    def require_memory(self, row_size: int, n_envs: int, stitches: bool) -> None:
        """Refuse settings whose full buffers and tables would not fit. ``row_size`` counts a state and an action."""
        pool = self.store_size + self.store_best * self.horizon
        needed = 4 * row_size * (pool + (3 * self.n_elites + 2 * n_envs) * self.horizon)
        if stitches:
            needed += pool * (4 * self.horizon + 24 * row_size + 80 * self.n_neighbours + self.n_elites)
        available = psutil.virtual_memory().available
        if needed > available:
            raise ValueError(
                f"horizon={self.horizon:,} with store_size={self.store_size:,} and store_best={self.store_best} needs "
                f"{needed / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB are free: lower horizon or "
                "store_size, or set stitching=False."
            )
