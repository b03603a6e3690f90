import numpy as np
from matplotlib.figure import Figure

from alenv.envs.render import draw_embedding


def test_text_reports_round_cost_score_and_class_counts(make_env, step_round, small_graph):
    env = make_env(render_mode="ansi")
    env.reset(seed=0)
    accuracy = step_round(env)[4]["val_accuracy"]
    counts = np.bincount(small_graph.labels[env.view.labelled], minlength=3).tolist()
    assert env.render() == (
        f"round 1: spent 7 of 13, validation accuracy {accuracy:.1%}, labels by class {counts}"
    )


def test_frames_have_constant_shape(make_env, step_round):
    env = make_env(render_mode="rgb_array", initial_labels=0)
    env.reset(seed=0)
    first = env.render()
    step_round(env)
    second = env.render()
    assert first.shape == second.shape == (480, 480, 3)
    assert first.dtype == np.uint8
    assert not np.array_equal(first, second)


def test_plot_has_all_nodes_and_outlines_labelled_nodes(make_env):
    env, axes = make_env(), Figure().subplots()
    env.reset(seed=0)
    points = draw_embedding(axes, env.view)
    all_nodes, outlined = axes.collections
    assert np.allclose(all_nodes.get_offsets(), points)
    assert np.allclose(outlined.get_offsets(), points[env.view.labelled])
    assert env.render() is None
