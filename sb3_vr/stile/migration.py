"""Bring STILE's imitation state up to the present format."""

import numpy as np

from sb3_vr.common.arrays import Arrays, ungrouped
from sb3_vr.credit.payments import Payments

STATE_VERSION = 2


def current_state(state: Arrays, state_size: int) -> Arrays:
    if state["version"] > STATE_VERSION:
        raise ValueError(f"This STILE state has format {state['version']}: upgrade sb3_vr to open it.")
    return _from_format_1(state, state_size) if state["version"] == 1 else state


def _from_format_1(state: Arrays, state_size: int) -> Arrays:
    """Its reward model kept each episode's length, sums, last state, terminal flag and return, and no rows.

    The first state and last action that it lacks are set so that they explain nothing.
    """
    rows, episodes, payments = state["credit_inputs"], state["credit_episodes"], Payments()
    credit = {"rows": rows, "payments": payments.table, "trials": np.empty(0)}
    if len(episodes) and not state["paid_early"]:
        sums, last = np.split(episodes[:, 1:-2], [2 * rows.shape[1]], axis=1)
        payments.observe(np.append(episodes[:, -1], np.zeros(len(episodes) + 1)))  # the usual reward was 0
        payments.note_late(episodes[:, -1])
        spans = {
            "length": episodes[:, 0],
            "sums": sums,
            "first": last,
            "last": np.hstack([last, np.tile(rows[1, state_size:], (len(last), 1))]),
            "terminated": episodes[:, -2],
            "truncated": 1 - episodes[:, -2],
            "payment": episodes[:, -1],
            "rows": np.empty((0, rows.shape[1]), np.float32),
            "row_counts": np.zeros(len(episodes), int),
        }
        credit |= ungrouped({"spans": spans})
    return state | ungrouped({"credit": credit}) | {"recent_starts": np.empty(0), "agreement": np.zeros((2, 2))}
