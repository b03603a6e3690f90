"""Why the TD loss of MetRA grows: its Q-values against the returns, from the checkpoints."""

from pathlib import Path

import pandas as pd

from alenv import make_agent
from alenv_agents.metra import MetRA
from alenv_agents.metra.learning import build_training_batch, compute_td_targets
from benchmarks.formatting import format_markdown
from benchmarks.papers.metra import train_variants
from benchmarks.papers.plots import plot_losses
from benchmarks.papers.study import Study

LOSS_WINDOW = 30
"""The number of episodes with updates over which the first and the final loss are averaged."""


def diagnose_td_loss(study: Study, plot_path: Path) -> list[str]:
    """Tabulate each training of the first variant. These are the trainings of Figures 2 and 3."""
    rows, losses = {}, {}
    for run, checkpoint in train_variants(study).items():
        if run.agent == study.metra_variants[0]:
            name, log = f"{run.source}, seed {run.seed}", pd.read_csv(checkpoint / "training.csv")
            loss = losses[name] = log.set_index("episode")["loss"].dropna()
            growth = loss.tail(LOSS_WINDOW).mean() / loss.head(LOSS_WINDOW).mean()
            rows[name] = {
                "Growth of the loss": f"{growth:.1f}x",
                "Mean return": f"{log['return'].mean():.2f}",
                **_describe_replay(checkpoint),
            }
    plot_losses(pd.DataFrame(losses).rolling(LOSS_WINDOW, min_periods=1).mean(), plot_path)
    return [format_markdown(study.metra_variants[0], pd.DataFrame(rows).T)]


def _describe_replay(checkpoint: Path) -> dict[str, str]:
    agent = make_agent(checkpoint)
    assert isinstance(agent, MetRA) and agent.replay
    replay = agent.replay
    online, target = map(agent.build_network, (agent.weights, agent.target_weights))
    targets = compute_td_targets(online, target, replay, agent)
    batch = build_training_batch(replay, targets, replay.is_valid)
    values = online.forward(batch.rows, batch.row_weights)[0][replay.is_valid]
    squared_errors = (values - targets[replay.is_valid]) ** 2
    is_last = replay.next_round_sizes[replay.is_valid] == 0
    return {
        "Mean Q-value": f"{values.mean():.2f}",
        "Last round's share of the loss": f"{squared_errors @ is_last / squared_errors.sum():.0%}",
    }
