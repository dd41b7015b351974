"""STILE: PPO that also imitates its own best trajectories.

``algorithm``, which ``model`` and ``maskable`` put on their PPOs, collects a rollout, and ``rollout_log`` cuts that
into chunks. ``imitation`` joins those into ``episodes``, keeps the best ``trajectories`` with an eye to ``luck``, may
have the ``stitcher`` make better ones by ``stitching``, and returns a second stream of advantages. ``update``, or its
NumPy twin ``dense_update``, steps on both streams with the objective in ``ppo``, in standard ``units``.

Where rewards are sparse and the env restarts, ``guidance`` takes the imitation's place. Its ``exploration`` feeds the
explorer, whose paths are taught by ``cloning``, or else paid for as progress. ``demonstrations`` are cloned too.

Users' ``settings`` and our fixed ``thresholds`` each have one file.
"""
