"""SVRGAdam: Adam on gradients with less minibatch noise.

``rule`` is the correction, and ``optimizer`` the torch optimizer that applies it. In an SB3 model, ``svrg_adam``
attaches a ``link`` to ``train()``. For each minibatch, ``noise`` has the ``shadow``, a frozen copy of the model, find
the same gradient at the snapshot. ``snapshot_size`` says how many rows a snapshot takes, in every host.
"""
