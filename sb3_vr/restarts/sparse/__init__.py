"""Where to restart while rewards do not guide the agent.

``rewards`` tells whether they do, and what counts as a success. The ``explorer`` sorts each episode's states into
``cells``, and its steps into a ``world``: a graph in which the best way to a success is planned. It then orders the
next start: a true one, a rare cell (in continuous states, from the ``frontier``), or a cell on that way. The ``scout``
is its end inside an env, ``link`` lets one explorer serve all envs of a learner, and ``files`` saves it.
"""
