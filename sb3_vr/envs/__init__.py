"""Tasks registered under sb3_vr/."""

import gymnasium as gym

gym.register("sb3_vr/MassSpringDamper-v0", "sb3_vr.envs.mass_spring_damper:MassSpringDamper", max_episode_steps=100)
gym.register("sb3_vr/Catcher-v0", "sb3_vr.envs.catcher:Catcher", max_episode_steps=500)
gym.register("sb3_vr/ShipSteering-v0", "sb3_vr.envs.ship_steering:ShipSteering", max_episode_steps=500)
