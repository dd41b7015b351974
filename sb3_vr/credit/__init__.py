"""Rewards that come late.

``payments`` tells a late payment from the rewards beside it, and ``spans`` keeps the steps that led to each.
``reward_model`` learns from those what each step earned, by the ``exact`` fit or a ``network``, and pays it in advance.
STILE calls it on whole rollouts. The wrappers in ``redistribute`` feed it as a ``stream`` of steps for any algorithm,
whose files and replay buffer they reach through the ``link``.

``wrappers`` makes such a task from any env, and ``scores`` keeps its scores true.
"""
