"""Draw the README's picture: PPO's and STILE's trained policies on the same MiniGrid layout.

python benchmarks/picture.py FOLDER     # in which benchmarks/studies/sparse.yml was trained
"""

import sys
from pathlib import Path

import gymnasium as gym
import minigrid  # noqa: F401  (registers its tasks)
from PIL import Image, ImageDraw

from sb3_vr import STILE, MiniGridView

TASK, TRAINING_SEED, LAYOUT = "MiniGrid-MultiRoom-N6-v0", 1, 0
PICTURE = Path(__file__).parents[1] / "docs" / "plots" / "solved.gif"


def play(folder: Path, arm: str) -> list[Image.Image]:
    [file] = (folder / "models" / TASK / arm / f"seed-{TRAINING_SEED}").rglob(f"{TASK}.zip")
    model, env = STILE.load(file), MiniGridView(gym.make(TASK, render_mode="rgb_array", tile_size=10))
    model.set_random_seed(LAYOUT)
    observation, _ = env.reset(seed=LAYOUT)
    frames, ends = [], ()
    while not any(ends):
        observation, _, *ends, _ = env.step(model.predict(observation)[0])
        frames.append(Image.fromarray(env.render()))
        ImageDraw.Draw(frames[-1]).text((4, 0), arm.upper(), font_size=16)
    return frames


if __name__ == "__main__":
    left, right = (play(Path(sys.argv[1]), arm) for arm in ("ppo", "stile"))
    frames = []
    for first, second in zip(left, right, strict=False):
        frames.append(Image.new("RGB", (2 * first.width + 10, first.height), "white"))
        frames[-1].paste(first)
        frames[-1].paste(second, (first.width + 10, 0))
    frames[0].save(
        PICTURE, save_all=True, append_images=frames[1:], duration=[120] * (len(frames) - 1) + [1500], loop=0
    )
