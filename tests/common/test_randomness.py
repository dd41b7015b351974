import random
from types import SimpleNamespace

import numpy as np
import torch

from sb3_vr.common.randomness import random_streams_kept


def test_every_generator_is_rewound_that_of_any_accelerator_included(monkeypatch):
    accelerator = torch.Generator()
    module = SimpleNamespace(
        get_rng_state=lambda device: accelerator.get_state(),
        set_rng_state=lambda state, device: accelerator.set_state(state),
    )
    monkeypatch.setattr(torch, "get_device_module", {torch.device("mps"): module}.get)

    def draws():
        return torch.rand(1).item(), torch.rand(1, generator=accelerator).item(), np.random.rand(), random.random()

    with random_streams_kept(torch.device("mps")):
        inside = draws()
    assert draws() == inside != draws()
