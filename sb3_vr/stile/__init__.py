"""STILE: PPO that also imitates its own best trajectories.

``model`` collects a rollout, which ``rollout_log`` cuts into chunks. ``imitation`` joins those into ``episodes``,
keeps the best ``trajectories``, has the ``stitcher`` make better ones by ``stitching``, and returns a second stream of
advantages. ``update``, or its NumPy twin ``dense_update``, steps on both streams with the objective in ``ppo``.

Where rewards are sparse and the env restarts, ``guidance`` takes the imitation's place. Its ``exploration`` feeds the
explorer, whose paths are taught by ``cloning``, or else paid for as progress. ``demonstrations`` are cloned too.

Users' ``settings`` and our fixed ``thresholds`` each have one file.
"""
