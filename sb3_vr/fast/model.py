"""What STILE and SVRDQN share as SB3 models: a fast path that is dropped whenever it may be out of date."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env

from sb3_vr.common import checks, settings
from sb3_vr.common.features import require_arrays
from sb3_vr.common.masks import note_unused_masks
from sb3_vr.fast.dense import one_blas_thread
from sb3_vr.hosts.byte_code import refuse_foreign_functions

BACKEND = partial(checks.choice, options=("auto", "torch"))
SWITCHED_OFF = "backend='torch'"


def checked_env(env: Any, verbose: int) -> Any:
    """``env``, made if it is an id."""
    if env is not None:
        env = maybe_make_env(env, verbose)
        require_arrays(env.observation_space)
    return env


class FastModel(BaseAlgorithm):
    """``_engine`` acts and learns for the model. It may hold views of its memory, so no copy or file takes it."""

    backend: str = "auto"
    _engine: Any = None
    _announced: tuple[str, str] | None = None
    _masks_noted = False

    @contextmanager
    def _learning(self) -> Iterator[None]:
        self._engine = None
        try:
            with one_blas_thread():
                yield
        finally:
            self._engine = None

    def _note_unused_masks(self, remedy: str) -> None:
        if not self._masks_noted:
            self._masks_noted = True
            note_unused_masks(self, remedy)

    def _log_backend(self, path: str, reason: str) -> None:
        self.logger.record("backend/path", path, exclude="tensorboard")
        self.logger.record("backend/reason", reason, exclude="tensorboard")
        if self._announced != (path, reason):
            self._announced = path, reason
            logging.getLogger("sb3_vr").info("%s runs on %s: %s.", type(self).__name__, path, reason)

    @classmethod
    def load(  # type: ignore[override]
        cls, path: Any, env: Any = None, device: Any = "auto", custom_objects: Any = None, *args: Any, **kwargs: Any
    ) -> Self:
        settings.check_load_overrides(cls, kwargs)
        refuse_foreign_functions(path, {*kwargs, *(custom_objects or ())})
        return super().load(path, env, device, custom_objects, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_engine": None}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_engine", "_announced", "_masks_noted"]
