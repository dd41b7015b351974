"""A picture of what VisitedStateReset has learned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sb3_vr.common import checks


def _ask(env: Any, method: str) -> Any:
    """Call a method of the (first) wrapper in an env, an SB3 VecEnv or a gymnasium vector env."""
    if hasattr(env, "env_method"):
        if env.has_attr(method):
            return env.env_method(method, indices=[0])[0]
    elif hasattr(env, "num_envs"):
        return env.unwrapped.call(method)[0]
    elif hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr(method):
        return env.get_wrapper_attr(method)()
    raise TypeError(f"plot_starts needs an env that is wrapped in VisitedStateReset, not {env!r}.")


def plot_starts(env: Any, columns: Sequence[int] = (0, 1), ax: Axes | None = None) -> Axes:
    """Plot the visited states by weight, each Gaussian at two standard deviations, and the latest drawn starts.

    Where rewards are sparse, it shows the visited states, the rarest tenth of them, and the best path to a success.

    :param env: an env or vector env that holds a VisitedStateReset; of several, the first is shown
    :param columns: the two state values on the axes. A state of one value is plotted against itself.
    :param ax: where to draw; by default a new figure
    """
    import matplotlib.pyplot as plt

    search = _ask(env, "current_search")
    starts, drawn = _ask(env, "current_starts")
    if starts is None and search is None:
        raise ValueError("There are no visited states to plot yet: train or step the env first, with restarts on.")
    if np.shape(columns) != (2,):
        raise ValueError(f"columns={columns!r} is not valid: give two positions in the state, such as (0, 1).")
    size = (starts.features if search is None else search["states"]).shape[1]
    pair = [0, 0] if size == 1 else [checks.integer("columns", column, 0, size - 1) for column in columns]
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    if search is None:
        _draw_mixture(ax, pair, starts, drawn)
    else:
        _draw_search(ax, pair, search)
    labels = _ask(env, "describe_restarts")["labels"]
    if len(labels) != size:
        labels = [f"feature {column}" for column in range(size)]
    ax.set(xlabel=labels[pair[0]], ylabel=labels[pair[1]])
    ax.legend()
    return ax


def _draw_search(ax: Axes, pair: list[int], search: dict[str, np.ndarray]) -> None:
    (x, y), visits = search["states"][:, pair].T, search["visits"]
    rare = visits <= np.quantile(visits, 0.1)
    ax.scatter(x[~rare], y[~rare], s=10, color="0.55", alpha=0.45, linewidths=0, label="visited states")
    ax.scatter(x[rare], y[rare], s=16, color="#d04838", marker="x", linewidths=0.9, label="frontier")
    if len(search["way"]):
        ax.plot(*search["way"][:, pair].T, color="#2868b0", linewidth=2, marker=".", label="best path")


def _draw_mixture(ax: Axes, pair: list[int], starts: Any, drawn: list[np.ndarray]) -> None:
    areas = np.minimum(8 * starts.weights / starts.weights.mean(), 200)
    x, y = starts.features[:, pair].T
    ax.scatter(x, y, s=areas, color="0.55", alpha=0.45, linewidths=0, label="visited states")
    if drawn:
        x, y = np.array(drawn)[:, pair].T
        ax.scatter(x, y, s=16, color="#d04838", marker="x", linewidths=0.9, label="drawn starts")
    if (mixture := starts.mixture) is not None:
        angles = np.linspace(0, 2 * np.pi, 100)
        for index, covariance in enumerate(mixture.covariances[:, pair][:, :, pair]):
            variances, directions = np.linalg.eigh(covariance)
            outline = directions * 2 * np.sqrt(variances.clip(0)) @ [np.cos(angles), np.sin(angles)]
            ax.plot(
                *(mixture.means[index, pair, None] + outline),
                color="#2868b0",
                linewidth=0.5 + 4 * mixture.weights[index],
                label=None if index else "mixture (2σ)",
            )
