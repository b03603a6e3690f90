from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from scipy import stats

from alenv import InputError
from alenv.experiments import compare, mean_gains, plot_curves, summarise, summary_text


def make_results(
    agents=("mine", "random"), seeds=6, budget_points=(10, 25, 40), graphs=("g",), seed=0
):
    rows = list(product(graphs, ["c"], agents, range(seeds), budget_points))
    table = pd.DataFrame(rows, columns=["graph", "classifier", "agent", "seed", "labels"])
    micro, macro = np.random.default_rng(seed).random((2, len(rows)))
    return table.assign(micro_f1=micro, macro_f1=macro, replaced=0.25, seconds=1.0)


@given(st.integers(0, 1000), st.integers(3, 8), st.sampled_from(["micro_f1", "macro_f1"]))
def test_intervals_match_scipy_and_pair_by_seed(seed, seeds, metric):
    table = make_results(seeds=seeds, seed=seed).query("agent != 'random' or seed != 1")
    row = summarise(table.sample(frac=1, random_state=seed)).query("agent == 'mine' & labels == 25")
    wide = table.query("labels == 25").pivot(index="seed", columns="agent", values=metric)
    unpaired = stats.ttest_1samp(wide["mine"], 0).confidence_interval()
    paired = stats.ttest_rel(wide.dropna()["mine"], wide.dropna()["random"]).confidence_interval()
    for column, expected in ((metric, unpaired), (f"{metric}_gain", paired)):
        mean, half = row[column].item(), row[f"{column}_ci"].item()
        assert (mean - half, mean + half) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    "missing", ["", "agent == 'other' and seed > 1", "train_seed == 1 and seed == 0"]
)
def test_summary_and_report_give_one_gain(missing):
    agents = ["mine", "other", "random"]
    table = make_results(agents, budget_points=(10, 15, 40)).assign(train_seed=0)
    table = pd.concat(
        [table, make_results(["mine"], budget_points=(10, 15, 40), seed=1).assign(train_seed=1)]
    )
    table = table.query(f"not ({missing})") if missing else table
    curves = table.groupby(["agent", "seed", "labels"])["micro_f1"].mean().unstack()
    areas = curves @ np.array([2.5, 15, 12.5]) / 30
    summary = mean_gains(table).set_index("agent").loc["mine"]
    report = compare(table).set_index("agent").loc["mine"]
    gain, half_width = summary["micro_f1_gain"], summary["micro_f1_gain_ci"]
    assert gain == pytest.approx((areas["mine"] - areas["random"]).mean())
    assert list(report[["gain", "gain_low", "gain_high"]]) == pytest.approx(
        [gain, gain - half_width, gain + half_width]
    )
    assert f"{100 * gain:+.1f} ±{100 * half_width:.1f}" in summary_text(table)


def test_baseline_defaults_to_random_then_first():
    assert set(summarise(make_results()).baseline) == {"random"}
    assert set(summarise(make_results(["b", "a"])).baseline) == {"b"}
    assert set(summarise(make_results(), "mine").baseline) == {"mine"}
    with pytest.raises(InputError, match="Unknown baseline"):
        summarise(make_results(), "nobody")


def test_text_omits_intervals_for_one_seed():
    lines = summary_text(make_results(seeds=1, budget_points=range(0, 141, 7))).splitlines()
    assert lines[2].split() == ["Micro-F1", "35", "70", "105", "140", "gain", "replaced"]
    assert lines[3].endswith("25.0%") and "±" not in lines[3] and "nan" not in lines[3]


def test_curves_plot_the_means_and_accept_any_name(tmp_path):
    table = make_results([r"_a $\oops$", "random", "名"], graphs=["$g^$", "h"])
    figure = plot_curves(table, tmp_path / "curves.png", metrics=["macro_f1"])
    assert [axis.get_title() for axis in figure.axes] == ["$g^$, c", "h, c"]
    assert [text.get_text() for text in figure.legends[0].texts] == list(table.agent.unique())
    expected = table.query("graph == 'h' and agent == 'random'").groupby("labels").macro_f1.mean()
    assert figure.axes[1].lines[1].get_ydata() == pytest.approx(100 * expected.to_numpy())
    assert imread(tmp_path / "curves.png").std() > 0.05
