"""STILE's fixed numbers, each with its reason. Those that a user may set are in ``settings``."""

# Imitation

# Left to us, ν is this times the share of the episodes' merits that their imitation reward explains.
MOST_NU = 0.3
# Below this, ν would not repay the second critic, and is 0. The discriminator then trains on one step in so many.
LEAST_NU, RESTING_STRIDE = 0.02, 4
# That is measured on groups of at least this many episodes, and each group moves the running figure this far.
AGREEMENT_GROUP, AGREEMENT_STEP = 8, 0.2
# The value of a start is fitted to this many episodes, whenever this many are new. It counts only if its held-out error
# is below this share of the returns' variance.
RECENT_STARTS, NEW_STARTS, LUCK_LEAVES = 256, 16, 0.9
# The episodes behind the usual return and its correlation with length: as many as behind SB3's own mean.
RECENT_EPISODES = 100
# An elite must beat the usual return by this share of it. Less is rounding, among episodes that all score the same.
BEATS_USUAL_BY = 1e-6
# An ending is a fall, and no goal, if it pays this many deviations below the mean step. Less could be noise.
PUNISHED_BY = 0.25
# The imitation reward is about log 2 where D is undecided. Times this over the horizon, values are of order one.
REWARD_SCALE = 4
# The discriminator's and second critic's minibatch: large enough for NumPy's overhead to vanish.
BATCH_SIZE = 128
# The critic's targets move with the discriminator at each rollout, so it takes several passes and a long step.
CRITIC_EPOCHS, CRITIC_LR = 4, 1e-3

# Stitching

# Stitched paths outscore real ones by design, and with more than this share of the elites would be all that counts.
MAX_STITCHED_SHARE = 0.5
# Paths far better than any real episode owe their return to their jumps, and imitating them does harm.
TARGET_GAIN, MAX_GAIN = 0.2, 0.4
# So do paths that jump often: they circle the best-paid states, such as those just before a fall.
TARGET_JUMP_SHARE, MAX_JUMP_SHARE = 0.05, 0.1
# The steered δ, in median one-step distances. It starts under one step; at the floor hardly a jump is left, and past
# the ceiling a jump skips several steps.
FIRST_RATIO, MIN_RATIO, MAX_RATIO = 0.7, 0.02, 3.0
# Its logarithm moves by this times the distance from the target, and falls faster than it rises: too long a jump
# does harm, and too short a one only does nothing.
STEERING, STEERING_LIMITS = 1.5, (-0.4, 0.2)
# A jump that lands within this many steps of where it left only skips or repeats a step, and would be paid for it.
OWN_WINDOW = 3
# With fewer distinct states than this share, they recur exactly, as on a grid, where a near one may lie behind a wall.
RECURRING_BELOW = 0.5
# A toll on each step, as a share of the largest reward, or a path with the same return could dawdle in loops.
STEP_TOLL = 1e-4
# A k-d tree slows to brute force in many dimensions, so it proposes candidates from this many principal axes.
SEARCH_AXES = 6
# Some of those fail the test in all dimensions, so it proposes this many for each that is wanted.
CANDIDATES_PER_NEIGHBOUR = 2

# Paths and demonstrations

# ν for progress along a path. The true stream is mostly noise until the agent succeeds often, and ν then falls with
# the failure rate, down to this share of itself.
PATH_NU, LEAST_PATH_SHARE = 0.8, 0.5
# A success counts as this many cells of progress. Within the last cell, nothing else leads on.
SUCCESS_WORTH = 5
# Cloning takes a step on this many rows for every so many env steps, at this multiple of the learning rate.
CLONING_BATCH, STEPS_PER_CLONING_STEP, CLONING_RATE = 128, 20, 3
# A bonus for entropy, which keeps the cloned policy from being certain in places that no path has shown.
CLONING_ENTROPY = 0.1
# The chance of a random action after a rare restart, and after one on a path. A trained policy tries too little.
TREMBLE_RARE, TREMBLE_PATH = 0.3, 0.1
# The agent's score, to set against demonstrations, is the mean of this many episodes: few enough to keep up with it.
EPISODES_AGAINST_DEMONSTRATIONS = 20
