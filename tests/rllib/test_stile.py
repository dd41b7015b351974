import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter

from sb3_vr import EpisodicReward, RedistributeReward
from sb3_vr.rllib import STILEConfig
from sb3_vr.rllib.episodes import EpisodeReader
from tests.rllib.configs import MODULE, Clock, assert_same, learner_of, record_batches, small_ppo, train, weights_of


def record_feedback(algo):
    """Each rollout's chunks, and what self-imitation made of them."""
    learn, calls = algo.imitation.learn, []

    def record(chunks, *arguments):
        calls.append(([chunk for _, chunk in chunks], learn(chunks, *arguments)))
        return calls[-1][1]

    algo.imitation.learn = record
    return calls


def registered(name, creator):
    from ray.tune import register_env

    register_env(name, creator)
    return name


def test_with_nu_zero_it_is_ppo(build):
    runs = []
    for config in (small_ppo(PPOConfig), small_ppo(nu=0), small_ppo(nu=0.5)):
        algo = build(config)
        train(algo, 2)
        runs.append(weights_of(learner_of(algo)))
    assert_same(runs[0], runs[1])
    assert np.abs(runs[2] - runs[0]).max() > 1e-4


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 7}], ids=["mlp", "lstm"])
def test_imitation_advantages_reach_their_own_rows(build, model):
    algo = build(small_ppo(nu=0.3).rl_module(model_config={"fcnet_hiddens": [16], **model}))
    calls, batches = record_feedback(algo), record_batches(algo)
    result = train(algo, 2)
    (chunks, feedback), batch = calls[-1], batches[-1]
    real = {name: batch[name][batch["loss_mask"]].numpy() for name in ("obs", "advantages", "imitation_advantages")}
    assert_same(real["obs"], np.concatenate([chunk.states[:-1] for chunk in chunks]))
    standardised = (feedback.advantages - feedback.advantages.mean()) / feedback.advantages.std()
    np.testing.assert_allclose(real["imitation_advantages"], standardised * real["advantages"].std(), atol=1e-4)
    assert result["stile"]["nu"] == learner_of(algo).nu == feedback.nu > 0


def test_the_imitation_reward_alone_steers_the_policy(build):
    """At nu=1 the true advantages have no weight, and still the policy moves towards the best episodes' actions."""
    algo = build(small_ppo(env=Clock, nu=1, stitching=False, lr=0.01, discriminator_lr=0.01, gamma=0.5))
    returns = [algo.train()["env_runners"]["episode_return_mean"] for _ in range(12)]
    assert returns[0] < 42 < 48 < returns[-1]


def test_the_wrapper_gives_stock_ppo_the_shares_of_a_late_reward(build):
    name = registered("LateClock", lambda _: RedistributeReward(EpisodicReward(Clock())))
    algo = build(small_ppo(PPOConfig, name).env_runners(num_envs_per_env_runner=1))
    batches = record_batches(algo)
    result = train(algo, 3)
    rewards = batches[-1]["rewards"][batches[-1]["loss_mask"]]
    assert rewards.min() > 1.9 and rewards.max() < 6.1 and 20 < result["env_runners"]["episode_return_mean"] < 60


def test_the_loss_by_hand(build):
    algo = build(small_ppo(nu=0.3, clip_param=0.02, entropy_coeff=0.01, lr=0.01))
    batches = record_batches(algo)
    algo.train()
    learner, batch = learner_of(algo), batches[0]
    outputs = learner.module[MODULE].forward_train(batch)
    arguments = {"module_id": MODULE, "config": algo.config, "batch": batch, "fwd_out": outputs}
    loss = learner.compute_loss_for_module(**arguments)
    learner.nu = 0
    ppo_loss = learner.compute_loss_for_module(**arguments)
    log_probs = torch.distributions.Categorical(logits=outputs["action_dist_inputs"]).log_prob(batch["actions"])
    ratio = (log_probs - batch["action_logp"]).exp()
    true, imitation = (
        torch.minimum(ratio * batch[name], ratio.clamp(0.98, 1.02) * batch[name])[batch["loss_mask"]].mean()
        for name in ("advantages", "imitation_advantages")
    )
    assert (ratio - 1).abs().max() > 0.02
    torch.testing.assert_close(loss, ppo_loss + true - 0.7 * true - 0.3 * imitation)


@pytest.mark.parametrize(("terminates", "to_numpy"), [(True, True), (False, False)])
def test_elites_hold_raw_observations_and_the_actions_that_the_env_got(build, terminates, to_numpy):
    config = small_ppo(env=Clock, stitching=False, train_batch_size_per_learner=28, minibatch_size=28)
    config.environment(env_config={"terminates": terminates})
    config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter(), episodes_to_numpy=to_numpy)
    algo = build(config)
    batches = record_batches(algo)
    train(algo, 4)  # each episode spans two or three rollouts
    assert batches[-1]["obs"].abs().max() <= 10
    assert len(algo.imitation.elites.trajectories) == 8
    for elite in algo.imitation.elites.trajectories:
        assert elite.states[:, 0].tolist() == list(range(100, 111))
        np.testing.assert_allclose(4 + 2 * elite.actions[:, 0], elite.rewards, atol=1e-5)
        assert (elite.terminated, elite.truncated) == (terminates, not terminates)


def test_an_episode_with_a_lost_chunk_is_not_joined_across_the_gap(build):
    algo = build(small_ppo(env=Clock, train_batch_size_per_learner=16, minibatch_size=16))
    algo.train()
    algo.env_runner.sample()  # steps 4 to 8 never reach the algorithm
    algo.train()
    assert not algo.imitation.elites.trajectories
    algo.env_runner.sample(num_timesteps=4, force_reset=True)
    algo.train()
    assert len(algo.imitation.assembler.open) == 4


def test_stand_in_rewards_train_the_critic_and_leave_the_score_true(build):
    env = registered("EpisodicClock", lambda _: EpisodicReward(Clock({"terminates": False})))
    algo = build(small_ppo(env=env, train_batch_size_per_learner=132))
    calls, batches = record_feedback(algo), record_batches(algo)
    result = train(algo, 3)
    rewards = batches[-1]["rewards"][batches[-1]["loss_mask"]].numpy()
    np.testing.assert_allclose(rewards, calls[-1][1].rewards / algo.imitation.credited_returns.std, rtol=1e-6)
    assert np.corrcoef(rewards, np.concatenate([chunk.actions[:, 0] for chunk in calls[-1][0]]))[0, 1] > 0.95
    returns = [chunk.total for chunk in calls[-1][0] if chunk.ended]
    assert result["env_runners"]["episode_return_mean"] == pytest.approx(np.mean(returns))


def test_it_stitches(build):
    result = train(build(small_ppo(stitching=True, synthesis_interval=256, threshold=0.5)), 3)["stile"]
    assert result["elite_stitched_share"] > 0


def test_tuple_observations_are_read(build):
    algo = build(small_ppo(env="Blackjack-v1").env_runners(env_to_module_connector=lambda *_: FlattenObservations()))
    algo.train()
    states = algo.imitation.elites.trajectories[0].states
    assert states.shape[1] == 32 + 11 + 2
    assert (states.sum(axis=1) == 3).all()


def test_images_are_imitated(build):
    space = gym.spaces.Box(0, 1, (20, 20, 1))

    def pictured(_):
        return gym.wrappers.TransformObservation(Clock(), lambda time: np.full(space.shape, time / 200, "f"), space)

    config = small_ppo(env=registered("Pictured", pictured), nu=0.3).rl_module(
        model_config={"conv_filters": [[2, 4, 4]]}
    )
    assert build(config).train()["stile"]["discriminator_accuracy"] > 0


def test_a_space_that_is_no_array_is_refused():
    with pytest.raises(ValueError, match=r"cannot read the observation space .*Text"):
        EpisodeReader(gym.spaces.Dict(words=gym.spaces.Text(4)), gym.spaces.Discrete(2), STILEConfig())


@pytest.mark.parametrize(("saver", "loader"), [(PPOConfig, STILEConfig), (STILEConfig, PPOConfig)])
def test_checkpoints_pass_between_ppo_and_stile(build, tmp_path, saver, loader):
    first, second = (
        build(small_ppo(kind).env_runners(env_to_module_connector=lambda *_: MeanStdFilter()))
        for kind in (saver, loader)
    )
    first.train()
    second.restore_from_path(first.save_to_path(tmp_path))
    assert_same(weights_of(learner_of(first)), weights_of(learner_of(second)))
    assert_same(*(algo.env_runner._env_to_module.get_state()["MeanStdFilter"] for algo in (first, second)))
    assert second.train()["training_iteration"] == 2
