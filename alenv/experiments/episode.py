"""One episode of one agent, run through the registered batch environment."""

import time
import traceback
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from alenv.core.agent import Agent
from alenv.core.rollout import rollout
from alenv.core.transition import is_within_budget
from alenv.experiments.columns import VALIDATION
from alenv.experiments.inputs import make_env, select_oracle
from alenv.graph import Graph
from alenv.utils.errors import InputError
from alenv.utils.text import make_printable, truncate_text
from alenv.utils.threads import limit_threads


class EpisodeKey(NamedTuple):
    """Identifies an episode within an evaluation. Its fields are columns of the results."""

    graph: str
    classifier: str
    agent: str
    seed: int
    train_seed: int


class AgentKey(NamedTuple):
    """Identifies an agent object. An agent is trained separately for each value of the fields."""

    classifier: str
    agent: str
    train_seed: int = 0
    sources: tuple[str, ...] = ()
    """The source graphs, if the suite assigns some to the target. Empty means all."""


class EpisodeResult(NamedTuple):
    columns: list[str]
    scores: list[list[float]]
    """For each budget point: labels, the task's scores, the fraction replaced, and CPU seconds."""
    queries: list[list[int | str]]
    """The user's node ids in each round. Round 0 holds the initial labels."""


class Failure(NamedTuple):
    message: str
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        lines = "".join(traceback.format_exception(error)).splitlines()
        message = truncate_text(f"{type(error).__name__}: {error}", 400)
        return cls(message, "\n".join(map(make_printable, lines)))


@dataclass
class EvaluationContext:
    """Everything that a process needs to run any episode of an evaluation."""

    graphs: dict[str, Graph]
    classifiers: dict[str, Any]
    agents: dict[AgentKey, Agent]
    sources_by_target: dict[str, tuple[str, ...]]
    env_arguments: dict[str, Any]
    score_on: str
    _envs: dict[tuple[str, str, int], gymnasium.Env] = field(default_factory=dict, init=False)

    def get_agent_key(self, key: EpisodeKey) -> AgentKey:
        sources = self.sources_by_target.get(key.graph, ())
        return AgentKey(key.classifier, key.agent, key.train_seed, sources)

    def get_env(self, key: EpisodeKey) -> gymnasium.Env:
        """Get the episode's environment. Only those of the latest graph and classifier are kept."""
        requested = self.env_arguments.get("oracle")
        oracle = select_oracle(self.agents[self.get_agent_key(key)], requested)
        env_key = (key.graph, key.classifier, id(oracle) if oracle is requested else hash(oracle))
        if env_key not in self._envs:
            self._envs = {k: env for k, env in self._envs.items() if k[:2] == env_key[:2]}
            self._envs[env_key] = make_evaluation_env(
                self.graphs[key.graph],
                self.classifiers[key.classifier],
                self.env_arguments | {"oracle": oracle},
            )
        return self._envs[env_key]

    def run_episode(self, key: EpisodeKey) -> EpisodeResult | Failure:
        try:
            with limit_threads():
                # A copy carries no state over from the episodes that this process ran before.
                agent = deepcopy(self.agents[self.get_agent_key(key)])
                return _run_episode(self.get_env(key), agent, key.seed, self.score_on)
        except (Exception, SystemExit) as error:
            return Failure.from_exception(error)


def make_evaluation_env(
    graph: Graph, classifier: object, env_arguments: Mapping[str, Any]
) -> gymnasium.Env:
    """Create the batch environment, with its wrappers, for an agent that reads the view."""
    arguments = {"states": [], **env_arguments}
    env = make_env("alenv/BatchActiveLearning-v0", graph=graph, classifier=classifier, **arguments)
    if env.action_space != env.unwrapped.action_space:
        raise InputError("A wrapper must not change the action space, since agents select nodes.")
    return env


def _run_episode(env: gymnasium.Env, agent: Agent, seed: int, score_on: str) -> EpisodeResult:
    base_env: Any = env.unwrapped
    start_time, rows, query_count = time.process_time(), [], 0
    for nodes, _, info in rollout(env, agent, seed):
        query_count += len(nodes)
        replaced, seconds = info["replaced"] / max(query_count, 1), time.process_time() - start_time
        if score_on == VALIDATION:
            base_env.split = base_env.split._replace(test=base_env.split.validation)
        scores = base_env.test_scores()
        rows.append({"labels": info["spent"], **scores, "replaced": replaced, "seconds": seconds})
    budget_points = [*range(base_env.initial_labels, base_env.budget, base_env.batch_size)]
    ids = base_env.view.graph.ids
    queries = [
        [node if isinstance(node, int | str) else str(node) for node in ids[nodes].tolist()]
        for nodes in base_env.queries
    ]
    return EpisodeResult(list(rows[0]), _resample(rows, [*budget_points, base_env.budget]), queries)


def _resample(rows: list[dict[str, float]], budget_points: list[int]) -> list[list[float]]:
    """Take the last row that each budget point pays for, so agents pair up at any label cost."""
    costs = np.array([row["labels"] for row in rows])
    resampled = (
        rows[is_within_budget(costs, point).sum() - 1] | {"labels": point}
        for point in budget_points
    )
    return [list(row.values()) for row in resampled]
