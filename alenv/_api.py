"""The public names of `alenv`. Nothing here may import PyTorch, pandas or matplotlib."""

from alenv.classifiers import Classifier, IncrementalClassifier, Inductive, Prediction
from alenv.classifiers.inputs import node_inputs
from alenv.core.agent import Agent, Progress, Scorer, Trainable, top
from alenv.core.certification import Certificate, JobProgress, LabelForecast
from alenv.core.estimators import Estimate
from alenv.core.learner import ActiveLearner
from alenv.core.metrics import advantages
from alenv.core.node_features import STATE_SETS
from alenv.core.oracle import Answer, Oracle, YesNoQuestion
from alenv.core.registry import list_agent_names, make_agent
from alenv.core.rollout import rollout
from alenv.core.tasks import Task, make_task
from alenv.core.view import View
from alenv.datasets import infer_schema, load_graph
from alenv.datasets.pair_graphs import build_edge_graph, build_link_graph, build_match_graph
from alenv.envs.sampled.training import SAMPLED_ENV_ID, sampled_arguments
from alenv.experiments import evaluate, train
from alenv.graph import Graph, build_graph
from alenv.graph.spectral import compute_leading_eigenpairs, compute_principal_components
from alenv.io.schema import Schema
from alenv.pairs.clusters import cluster_records
from alenv.utils.adam import Adam
from alenv.utils.arrays import (
    compute_nearest_squared_distance,
    percentile,
    softmax,
    to_numpy,
    unit_rows,
)
from alenv.utils.device import Device
from alenv.utils.errors import InputError, validate_boolean, validate_integer, validate_range
from alenv.utils.memory import get_available_memory, validate_memory
from alenv.utils.threads import limit_threads

__all__ = [
    "SAMPLED_ENV_ID",
    "STATE_SETS",
    "ActiveLearner",
    "Adam",
    "Agent",
    "Answer",
    "Certificate",
    "Classifier",
    "Device",
    "Estimate",
    "Graph",
    "IncrementalClassifier",
    "Inductive",
    "InputError",
    "JobProgress",
    "LabelForecast",
    "Oracle",
    "Prediction",
    "Progress",
    "Schema",
    "Scorer",
    "Task",
    "Trainable",
    "View",
    "YesNoQuestion",
    "advantages",
    "build_edge_graph",
    "build_graph",
    "build_link_graph",
    "build_match_graph",
    "cluster_records",
    "compute_leading_eigenpairs",
    "compute_nearest_squared_distance",
    "compute_principal_components",
    "evaluate",
    "get_available_memory",
    "infer_schema",
    "limit_threads",
    "list_agent_names",
    "load_graph",
    "make_agent",
    "make_task",
    "node_inputs",
    "percentile",
    "rollout",
    "sampled_arguments",
    "softmax",
    "to_numpy",
    "top",
    "train",
    "unit_rows",
    "validate_boolean",
    "validate_integer",
    "validate_memory",
    "validate_range",
]
