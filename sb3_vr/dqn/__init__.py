"""SVRDQN: Double DQN on SVRGAdam.

``model`` collects steps, as SB3's DQN does. ``learner`` draws a block of minibatches, gives them the targets of
``td``, and steps on each through the passes of ``networks``. ``minatar`` is a network for small grids.

``defaults`` and ``settings`` choose and check the settings, ``units`` standardises, and ``masks`` keeps action masks.
"""
