"""Text features from a sentence model."""

import json
import shutil
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from alenv import InputError, load_graph
from alenv.cli import main
from alenv.io import text_model
from alenv.io.text_model import SUGGESTED

# No word but the first two is in two texts, so only their meaning can sort them.
FOOD = ["fresh bread", "tomato soup", "baked potatoes", "cheese omelette", "apple pie"]
SPACE = ["distant galaxies", "lunar orbit", "black holes", "Saturn's rings", "solar flares"]
TEXTS = [f"Notes on {topic}" for topic in (*FOOD, *SPACE)] + [""]
NODES = pd.DataFrame({"id": range(len(TEXTS)), "title": TEXTS})
EDGES = pd.DataFrame({"source": [0], "target": [10]})


def load_features(model, nodes=NODES):
    return load_graph(EDGES, nodes=nodes, text_model=model).features


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A tiny BERT with random weights, in the layout of a sentence model."""
    pytest.importorskip("sentence_transformers")
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(TEXTS).lower().split()]
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
    BertTokenizer(vocabulary).save_pretrained(directory)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(directory)
    return directory


def test_embeddings_are_the_normalized_token_means_of_transformers(directory):
    from transformers import AutoModel, AutoTokenizer

    actual = load_features(directory)
    tokens, network = AutoTokenizer.from_pretrained(directory), AutoModel.from_pretrained(directory)
    for text, row in zip(TEXTS[:-1], actual, strict=False):
        with torch.no_grad():
            mean = network(**tokens(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        np.testing.assert_allclose(row, mean / mean.norm(), atol=1e-4)
    assert len(np.unique(actual, axis=0)) == len(TEXTS) and not actual[-1].any()


def test_suggested_model_clusters_by_topic():
    """The first run downloads the model (90 MB)."""
    pytest.importorskip("sentence_transformers")
    try:
        text_model._resolve_model_directory(SUGGESTED)
    except InputError as error:
        pytest.skip(str(error))
    vectors = load_features(SUGGESTED)[:-1]
    nearest = (vectors @ vectors.T - np.eye(10)).argmax(axis=1)
    assert (nearest < 5).tolist() == [True] * 5 + [False] * 5


def test_cache_is_independent_of_model_path_row_order_and_source(directory, tmp_path, monkeypatch):
    monkeypatch.setattr("alenv.graph.cache.MIN_STORED_COMPUTE_SECONDS", -1)
    first = load_features(shutil.copytree(directory, tmp_path / "copy"))
    monkeypatch.setattr(text_model, "_load_model", None)
    assert np.array_equal(load_features(directory, NODES[::-1]), first[::-1])
    network = nx.Graph()
    network.add_nodes_from((node, {"title": text}) for node, text in enumerate(TEXTS))
    assert np.array_equal(load_graph(network, text_model=directory).features, first)


def test_new_text_changes_one_chunk():
    texts = [f"text {number}" for number in range(3000)]
    before, after = (set(map(tuple, text_model._split_chunks(copy))) for copy in (texts[1:], texts))
    assert len(before) > 5
    assert len(after - before) == 1


def test_info_suggests_a_model_and_names_the_one_in_use(directory, tmp_path, capsys):
    NODES.to_csv(tmp_path / "nodes.csv", index=False)
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    for flags, expected in [
        ([], f"try --text-model {SUGGESTED}"),
        (["--text-model", str(directory)], f"is read by {directory}"),
    ]:
        with pytest.raises(SystemExit, match="0"):
            main(["info", str(tmp_path), *flags])
        assert expected in capsys.readouterr().out


def test_pickles_and_code_are_refused(directory, tmp_path):
    copy = shutil.copytree(directory, tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))
    (copy / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="lacks weights in the safetensors format"):
        load_features(copy)
    (copy / "model.safetensors").write_text("damaged")
    with pytest.raises(InputError, match="Cannot load the text model"):
        load_features(copy)
    (copy / "modules.json").write_text(json.dumps([{"path": "", "type": "custom.Module"}]))
    with pytest.raises(InputError, match=r"custom code, custom\.Module"):
        load_features(copy)


def test_missing_text_or_extra_raises(monkeypatch):
    with pytest.raises(InputError, match="No feature is text"):
        load_features(SUGGESTED, NODES.assign(title=np.arange(len(NODES)) / 3))
    monkeypatch.setattr(text_model, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"alenv\[text\]"):
        load_features(SUGGESTED)


def test_model_receives_original_text_and_results_are_cached(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_text("stub")
    monkeypatch.setattr("alenv.graph.cache.MIN_STORED_COMPUTE_SECONDS", -1)

    def encode(texts, **_):
        return np.array([[len(text), sum(map(str.isupper, text))] for text in texts], np.float32)

    monkeypatch.setattr(text_model, "_load_model", lambda *_: SimpleNamespace(encode=encode))
    assert np.array_equal(load_features(tmp_path), encode(TEXTS))
    monkeypatch.setattr(text_model, "_load_model", None)
    assert np.array_equal(load_features(tmp_path, NODES[::-1]), encode(TEXTS[::-1]))
