"""Adapters for Stable-Baselines3."""
