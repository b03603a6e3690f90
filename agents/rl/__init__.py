"""Policies that are trained by reinforcement learning or by an evolution strategy."""
