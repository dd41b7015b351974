"""What STILE learns from beside its elites: the paths of an explorer, and demonstrations."""

import logging
import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_vr.fast.units import checksum
from sb3_vr.restarts.sparse import files as explorer_files
from sb3_vr.restarts.sparse.explorer import Explorer
from sb3_vr.stile import files, thresholds
from sb3_vr.stile.cloning import Cloner
from sb3_vr.stile.demonstrations import Demonstrations
from sb3_vr.stile.exploration import Exploration
from sb3_vr.stile.imitation import Feedback
from sb3_vr.stile.rollout_log import RolloutLog
from sb3_vr.stile.units import fit_first_layers
from sb3_vr.stile.update import PolicyUpdate

VERSION = 1


class Guidance:
    def __init__(self, model: Any) -> None:
        seed = model.seed
        self.holds_policy = False
        # While the policy has had no training to speak of: a checksum of its weights, as ``learn`` last left them.
        self._untrained: int | None = checksum(model.policy)
        self.explorer: Explorer | None = None
        self.exploration: Exploration | None = None
        self.demonstrations = Demonstrations()
        self._rng = np.random.default_rng(None if seed is None else [seed, 5])
        self._cloner = Cloner(self._rng)
        self._explored_task: str | None = None
        self._states_are_plain = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"exploration": None}

    def begin(self, model: Any) -> None:
        """Take the lead of the envs' restarts, if they all explore."""
        env = model.env
        if self._untrained is not None and (self._untrained != checksum(model.policy) or self.demonstrations.episodes):
            self._untrained = None
        if env is None or not isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv) or not env.has_attr("take_order"):
            return
        offer = env.env_method("describe_restarts", indices=[0])[0]
        if blank := offer["explorer"]:
            explorer = self.explorer if self.explorer and offer["task"] == self._explored_task else blank
            explorer.distribution, explorer.restart_share = blank.distribution, blank.restart_share
            explorer.gamma, explorer.shortens = model.gamma, model.stitching is not False
            self.explorer, self._explored_task = explorer, offer["task"]
            self.exploration = Exploration(model, explorer, self._rng)

    def end(self, model: Any) -> None:
        self._untrained = self._untrained and checksum(model.policy)
        exploration, self.exploration = self.exploration, None
        if exploration is not None:
            exploration.close()

    @property
    def leads(self) -> bool:
        return self.exploration is not None and self.exploration.leads

    @property
    def warms_up(self) -> bool:
        """Whether an explorer has yet to judge the rewards."""
        return self.exploration is not None and not self.leads and self.exploration.explorer.kept is not None

    def feedback(self, model: Any, log: RolloutLog, rewards: np.ndarray) -> Feedback | None:
        """The second stream of advantages, where paths lead. It is empty where they are cloned instead."""
        self.holds_policy = False
        if self.exploration is None or not self.exploration.leads:
            self._untrained = self._untrained if self.warms_up and model.nu != 0 else None
            return None
        explorer, nothing = self.exploration.explorer, Feedback(np.zeros(rewards.size, np.float32), 0.0, None)
        explorer.plan_all()
        # With nothing to learn, PPO would standardise advantages that are pure noise, and settle on one direction.
        has_signal = explorer.has_penalties or bool(log.edits(rewards).any())
        self.holds_policy = explorer.first_success is None and not has_signal and self.exploration.is_fed
        normalizer = model.get_vec_normalize_env()
        if self._untrained and not (has_signal or (normalizer and normalizer.norm_obs)):
            model.imitation.states.update(np.concatenate([chunk.states for _, chunk in log.chunks()]))
            if explorer.first_success is not None:  # this rollout is then another policy's
                self.holds_policy = fit_first_layers(model.policy, model.imitation.states)
                self._untrained = None
        else:
            self._untrained = None
        if self.holds_policy or explorer.first_success is None or explorer.lessons:
            return nothing
        chunks = log.chunks(rewards)
        progress = self.exploration.progress(chunks)
        advantages = model.imitation.follow([chunk for _, chunk in chunks], progress, model.gamma, model.gae_lambda)
        return Feedback(
            advantages,
            thresholds.PATH_NU * max(explorer.failure_rate, thresholds.LEAST_PATH_SHARE)
            if model.nu is None
            else model.nu,
            None,
        )

    def teach(self, update: PolicyUpdate, frame: np.ndarray | None) -> dict[str, float]:
        """Clone what there is to clone. Returns figures for the log."""
        model = update.model
        figures: dict[str, float] = {}
        steps = model.rollout_buffer.rewards.size / thresholds.STEPS_PER_CLONING_STEP * (model.nu != 0)
        if self.exploration is not None and self.exploration.explorer.sparse:
            explorer = self.exploration.explorer
            figures |= {f"restart/{name}": value for name, value in explorer.figures().items()}
            if explorer.lessons and self.exploration.leads:
                figures["stile/cloning_loss"] = self._cloner.teach(
                    update, list(explorer.lessons.values()), math.ceil(steps), frame
                )
        if self.demonstrations.episodes:
            scores = [episode["r"] for episode in model.ep_info_buffer or ()] or model.imitation.recent_returns()
            ahead, lead = self.demonstrations.still_ahead(scores)
            figures["stile/demonstrations"] = len(ahead)
            if ahead and steps:
                figures["stile/demonstration_loss"] = self._cloner.teach(update, ahead, math.ceil(steps * lead), frame)
        return figures

    def to_text(self) -> str | None:
        if self.explorer is None and not self.demonstrations.episodes:
            return None
        explorer = self.explorer and explorer_files.to_values(self.explorer, self._states_are_plain)
        head = {"version": VERSION, "task": self._explored_task, "untrained": self._untrained}
        try:
            return files.values_to_text(head | {"explorer": explorer, "demonstrations": vars(self.demonstrations)})
        except TypeError as error:
            if not self._states_are_plain:
                raise
            self._states_are_plain = False
            logging.getLogger("sb3_vr").warning(
                "Files will hold the paths, and not the states to restart from. %s", error
            )
            return self.to_text()

    def load(self, text: str) -> None:
        values = files.values_from_text(text)
        if values["version"] > VERSION:
            raise ValueError(f"This STILE file's paths have format {values['version']}: upgrade sb3_vr to open it.")
        self.explorer = values["explorer"] and explorer_files.from_values(values["explorer"])
        self._explored_task, self._untrained = values["task"], values["untrained"]
        vars(self.demonstrations).update(values["demonstrations"])
