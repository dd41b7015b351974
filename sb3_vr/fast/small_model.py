"""The perceptron behind the discriminator, the imitation critic and the reward network."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from sb3_vr.fast.dense import DenseNet
from sb3_vr.fast.stepper import FusedStepper
from sb3_vr.svrg.optimizer import flatten, unflatten

_HIDDEN = 64
_ROWS_PER_PASS = 256


class SmallModel:
    """A 64x64 network, and its Adam. It draws nothing from torch's global generator."""

    def __init__(
        self, inputs: int, lr: float, rng: np.random.Generator, outputs: int = 1, activation: type[nn.Module] = nn.Tanh
    ) -> None:
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        layers: list[nn.Module] = []
        for fan_in, fan_out, gain in ((inputs, _HIDDEN, 1.0), (_HIDDEN, _HIDDEN, 1.0), (_HIDDEN, outputs, 0.1)):
            layer = torch.nn.utils.skip_init(nn.Linear, fan_in, fan_out, dtype=torch.float32)
            nn.init.orthogonal_(layer.weight, gain, generator=generator)
            nn.init.zeros_(layer.bias)
            layers += [layer, activation()]
        self._layers = nn.Sequential(*layers[:-1])
        self._params: list[torch.Tensor] = list(self._layers.parameters())
        self._optimizer = torch.optim.Adam(self._params, lr)
        self._bind()

    def _bind(self) -> None:
        self._stepper = FusedStepper(self._params, self._optimizer)
        self._net = DenseNet(
            list(self._layers), dict(zip(self._params, self._stepper.views, strict=True)), rows_vary=True
        )

    def set_step_size(self, lr: float) -> None:
        self._optimizer.param_groups[0]["lr"] = lr

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_stepper", "_net")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._bind()  # a copy's arrays no longer share memory with its tensors

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self.forward(rows[i : i + _ROWS_PER_PASS]) for i in range(0, len(rows), _ROWS_PER_PASS)])

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The first output."""
        return self.outputs(rows)[:, 0]

    def forward(self, rows: np.ndarray) -> np.ndarray:
        return self._net.forward(rows)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Around a run of ``step`` calls."""
        self._stepper.begin()
        yield
        self._stepper.finish()

    def step(self, delta: np.ndarray) -> None:
        """One Adam step, given the loss's derivative by the outputs of the last ``forward``."""
        self._net.backward(delta)
        self._stepper.step(np.inf)

    def fit(self, rows: np.ndarray, targets: np.ndarray, batches: list[np.ndarray], logistic: bool) -> None:
        """One step for each batch of indices, on the logistic loss or on half the squared error."""
        column = targets.astype(np.float32)[:, None]
        with self.training():
            for batch in batches:
                output = self.forward(rows[batch])
                prediction = (1 + np.tanh(output / 2)) / 2 if logistic else output
                self.step((prediction - column[batch]) / len(batch))

    def state(self) -> dict[str, np.ndarray]:
        arrays = {"weights": flatten([param.detach() for param in self._params]).numpy()}
        if self._optimizer.state:
            for name in ("exp_avg", "exp_avg_sq", "step"):
                arrays[name] = flatten([self._optimizer.state[param][name] for param in self._params]).numpy()
        return arrays

    def load(self, arrays: dict[str, np.ndarray]) -> None:
        self._optimizer.state.clear()
        for name in set(arrays) - {"step"}:
            for param, value in zip(self._params, unflatten(torch.tensor(arrays[name]), self._params), strict=True):
                if name == "weights":
                    param.data = value
                else:
                    self._optimizer.state[param].update({name: value, "step": torch.tensor(arrays["step"][0])})
        self._bind()
