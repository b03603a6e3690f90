import runpy
from pathlib import Path

import torch

EXAMPLE = Path(__file__).parents[3] / "examples" / "ppo_tensors.py"
TRAINING_GRAPH = "synthetic(nodes=300, classes=6, features=16, homophily=0.9, signal=4)"


@torch.random.fork_rng([])
def test_trained_policy_beats_untrained_on_unseen_graph_for_each_seed():
    example = runpy.run_path(str(EXAMPLE))
    example["make_envs"].__globals__["QUERY_COUNT"] = 6
    training_envs = example["make_envs"](64, "cpu", group=8, graph=TRAINING_GRAPH, nodes=48)
    evaluation_envs = example["make_envs"](64, "cpu", graph="digits", nodes=48)
    torch.manual_seed(0)
    untrained = example["evaluate_policy"](evaluation_envs, example["Policy"]())
    for seed in range(3):
        policy = example["train_policy"](training_envs, "cpu", 2, seed)
        gains = example["evaluate_policy"](evaluation_envs, policy) - untrained
        assert gains.mean() > 3 * gains.std() / len(gains) ** 0.5
