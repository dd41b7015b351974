"""Rewards that come late.

``reward_model`` learns from whole returns what each step earned. ``wrappers`` makes such a task from any env,
and ``scores`` keeps its scores true.
"""
