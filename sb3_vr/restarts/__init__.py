"""VisitedStateReset: training episodes that start from visited states.

The ``wrapper`` has its ``shim`` read states through ``state_access``, and weighs them by ``visitation``. ``starts``
fits a ``mixture`` to them, ``start_source`` draws from that, and the shim writes the draw into the env. ``scores``
keeps such episodes out of every score. The ``callback`` pools several envs, and saves through ``starts_format``.
Where rewards do not guide the agent, ``sparse`` chooses the starts. ``origins`` repeats an episode's reset.
"""
