"""Masked PPO with RLlib, on a private local Ray. Needs `pip install 'alenv[rllib]'`."""

from collections.abc import Callable, Iterator

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.tune.registry import register_env

from alenv.integrations.ray import local_ray
from alenv.integrations.rllib import FlatMasked
from alenv.integrations.shortlist import Shortlist


def make_env() -> gymnasium.Env:
    # "raise" would stop the run if the mask were ever ignored.
    env = gymnasium.make("alenv/ActiveLearning-v0", graph="digits", invalid_action="raise")
    return FlatMasked(Shortlist(env, size=32, by="coreset"))


def train(make_env: Callable[[], gymnasium.Env], iterations: int) -> Iterator[dict[str, float]]:
    """Yield the mean return and the loss of each iteration."""
    register_env("alenv", lambda config: make_env())
    module = RLModuleSpec(ActionMaskingTorchRLModule, model_config={"fcnet_hiddens": [64]})
    algorithm = (
        PPOConfig()
        .environment("alenv")
        .env_runners(num_env_runners=1, num_envs_per_env_runner=4)
        .rl_module(rl_module_spec=module)
        .training(train_batch_size_per_learner=600, minibatch_size=150, num_epochs=4, lr=3e-3)
        .reporting(metrics_num_episodes_for_smoothing=8)
        .debugging(seed=0)
        .build_algo()
    )
    try:
        for _ in range(iterations):
            result = algorithm.train()
            yield {
                "return": float(result["env_runners"]["episode_return_mean"]),
                "loss": float(result["learners"]["default_policy"]["total_loss"]),
            }
    finally:
        algorithm.stop()


if __name__ == "__main__":
    with local_ray(num_cpus=2):
        for row in train(make_env, iterations=5):
            print("return {return:.3f}  loss {loss:.4f}".format(**row))
