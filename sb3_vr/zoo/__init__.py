"""Training through rl-zoo."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
CONFIGS = _PACKAGE / "zoo_configs" if (_PACKAGE / "zoo_configs").is_dir() else _PACKAGE.parent / "zoo_configs"


def shipped_config(name: str) -> Path | None:
    """The shipped config called ``name`` (``svr_dqn`` or ``svr_dqn.yml``), if there is one."""
    return next((path for path in CONFIGS.glob("*.yml") if name in (path.stem, path.name)), None)


def register() -> None:
    """Teach rl-zoo our algorithms, configs and search spaces. Calling it again changes nothing."""
    try:
        import rl_zoo3  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Training through rl-zoo needs the 'zoo' extra, and {error.name} is missing. "
            "In the sb3_vr checkout, run: pip install '.[zoo]'"
        ) from error
    from sb3_vr.zoo.registration import install

    install()
