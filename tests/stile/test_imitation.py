from dataclasses import replace

import numpy as np
import pytest

from sb3_vr.common.moments import Moments
from sb3_vr.common.trajectory import Trajectory
from sb3_vr.stile.episodes import EpisodeAssembler
from sb3_vr.stile.imitation import SelfImitation, imitation_reward
from sb3_vr.stile.luck import Agreement, StartValue
from sb3_vr.stile.settings import ImitationSettings
from sb3_vr.stile.thresholds import MOST_NU
from sb3_vr.stile.trajectories import PriorityBuffer, TransitionStore


def counting(length, reward=1.0, **flags):
    states = np.arange(length + 1, dtype=np.float32)[:, None]
    return Trajectory(states, states[:-1], np.full(length, reward, np.float32), **flags)


def random_episode(rng, length, reward, at_end=False, **flags):
    states, actions = (rng.normal(size=(rows, 2)).astype(np.float32) for rows in (length + 1, length))
    steps = Trajectory(states, actions, np.zeros(length, np.float32), **{"terminated": True} | flags)
    rewards = np.broadcast_to(reward(steps), length).astype(np.float32)
    return replace(steps, rewards=np.append(steps.rewards[1:], rewards.sum()) if at_end else rewards)


def test_the_store_keeps_the_last_transitions():
    store = TransitionStore(5)
    for length in (4, 4, 3):
        store.add(counting(length))
    assert [(t.states[0, 0], len(t), t.first) for t in store.trajectories] == [(2, 2, False), (0, 3, True)]


def test_the_priority_buffer_keeps_the_best():
    buffer = PriorityBuffer(2)
    buffer.offer([counting(1), counting(4), counting(2, 2.0), counting(3)], prefer_short=True)
    assert [len(t) for t in buffer.trajectories] == [2, 4]


def test_stitched_paths_leave_room_for_real_ones():
    buffer = PriorityBuffer(3, max_stitched=1)
    buffer.offer([counting(1), counting(2), counting(8, stitched=True), counting(9, stitched=True)])
    assert [len(t) for t in buffer.trajectories] == [9, 2, 1]


def test_long_episodes_are_ranked_in_full_stretches():
    whole, assembler, ranked, stored = counting(10, terminated=True), EpisodeAssembler(4), [], []
    for start in range(0, 10, 3):
        episode = assembler.add("env", whole.part(start, start + 3))
        ranked += episode.ranked
        stored += episode.stored
    assert [(t.states[0, 0], len(t)) for t in stored] == [(0, 4), (4, 4), (8, 2)]
    assert [(t.states[0, 0], len(t), t.terminated) for t in ranked] == [(0, 4, False), (4, 4, False), (6, 4, True)]
    assert not assembler.open


@pytest.mark.parametrize("flags", [{"restarted": True}, {"first": False}])
def test_episodes_without_a_true_start_are_stored_but_not_ranked(flags):
    episode = EpisodeAssembler(10).add(0, counting(3, terminated=True, **flags))
    assert len(episode.stored) == 1 and not episode.ranked


def test_moments_equal_numpys():
    rows, moments = np.random.default_rng(0).normal(3, 2, (50, 2)), Moments(2)
    for part in np.split(rows, [1, 20]):
        moments.update(part)
    np.testing.assert_allclose([moments.mean, moments.std], [rows.mean(0), rows.std(0)])


def test_imitation_reward_by_hand():
    logits = np.log([3.0])  # D = 3/4
    assert [imitation_reward(logits, survival)[0] for survival in (1, 0, 0.5)] == pytest.approx(
        np.log([4, 0.75, 3**0.5])
    )


def learn(episodes, rounds=1, **settings):
    imitation = SelfImitation(ImitationSettings(**{"stitching": False} | settings), 2, 2, 0)
    for _ in range(rounds):
        feedback = imitation.learn(list(enumerate(episodes)), 0.5, 0.5)
    return imitation, feedback


def test_actions_like_the_elites_get_the_higher_advantage():
    rng = np.random.default_rng(0)
    episodes = [random_episode(rng, 8, lambda t: t.actions[:, 0]) for _ in range(200)]
    imitation, feedback = learn(episodes, 10)
    actions = np.concatenate([t.actions for t in episodes])
    assert np.corrcoef(actions[:, 0], feedback.advantages)[0, 1] > 0.5
    assert imitation.metrics["discriminator_accuracy"] > 0.55 and 0.3 * MOST_NU < feedback.nu <= MOST_NU


@pytest.mark.parametrize("step_reward", [1, -1])
def test_the_reward_pays_for_survival_only_where_the_task_does(step_reward):
    rng = np.random.default_rng(0)
    imitation, _ = learn([random_episode(rng, length, lambda _: step_reward) for length in range(5, 30)])
    assert np.sign(imitation.metrics["imitation_reward"]) == step_reward


def test_a_costly_walk_that_ends_in_a_fall_is_no_race():
    rng = np.random.default_rng(0)
    imitation, _ = learn([random_episode(rng, n, lambda t: [-1] * (len(t) - 1) + [-2]) for n in range(5, 30)])
    assert imitation.metrics["imitation_reward"] > 0


def test_nothing_is_imitated_before_a_first_success():
    rng = np.random.default_rng(0)
    failures = [random_episode(rng, 32, lambda _: 0) for _ in range(20)]
    success = random_episode(rng, 32, lambda _: 1 / 32, at_end=True)
    assert learn(failures)[1].nu == 0
    imitation, _ = learn([*failures, success])
    assert [t.total for t in imitation._worth_imitating()] == [1]


def test_nu_falls_where_returns_are_luck():
    rng, imitation = np.random.default_rng(0), SelfImitation(ImitationSettings(), 2, 2, 0)
    for _ in range(10):
        episodes = [random_episode(rng, 8, lambda _: rng.normal(size=8)) for _ in range(100)]
        feedback = imitation.learn(list(enumerate(episodes)), 0.5, 0.5)
    assert feedback.nu < 0.02 * MOST_NU


def test_agreement_is_taken_within_groups():
    agreement, rising = Agreement(), np.arange(8.0)
    for level in (0, 100, 200):
        agreement.add(level + rising, level - rising)
    assert agreement.correlation == pytest.approx(-1)


def test_an_episode_is_ranked_against_what_its_start_promised():
    rng = np.random.default_rng(0)
    episodes = [random_episode(rng, 4, lambda t: 10 * t.states[0, 0] + t.actions[0, 0]) for _ in range(200)]
    elites = learn(episodes)[0].elites.trajectories
    assert min(t.actions[0, 0] for t in elites) > 1 > np.mean([t.states[0, 0] for t in elites])


def test_a_start_that_tells_nothing_changes_no_return():
    rng, value = np.random.default_rng(0), StartValue()
    episodes = [random_episode(rng, 4, lambda t: t.actions[0, 0]) for _ in range(200)]
    value.add(episodes)
    assert value.merits(episodes).tolist() == [t.total for t in episodes]


def test_tables_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match=r"horizon=1,000,000.*GiB.*stitching=False"):
        ImitationSettings(horizon=1e6).require_memory(10, 1, stitches=True)
