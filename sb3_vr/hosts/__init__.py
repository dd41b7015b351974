"""All that we take from other packages beyond their public interfaces, and the one file that reads the call stack.

When a new release of a host breaks us, the cause is here, and ``tests/hosts`` names it.
"""

# The first optimizer that is built imports this, which takes a second. It is named here, where torch is not loaded.
TORCH_COMPILER = "torch._dynamo"
