import sb3_vr

hyperparams = {
    "default": {
        "policy": "MlpPolicy",
        "n_timesteps": 64,
        "n_steps": 32,
        "batch_size": 16,
        "n_epochs": 1,
        "normalize": True,
        "policy_kwargs": {"optimizer_class": sb3_vr.SVRGAdam, "net_arch": [4]},
        "env_wrapper": "sb3_vr.VisitedStateReset",
        "callback": sb3_vr.RestartCallback(),
    }
}
