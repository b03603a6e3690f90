from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alenv.io.label_files import Annotation
from alenv.labelling.guidelines import Guidelines
from alenv.labelling.snapshot import LabelSnapshot
from alenv.utils.errors import InputError

NODES = ["001", "002", "003"]


def get_labels(session):
    return {node: row.label for node, row in session.labels.resolved.items()}


def get_state(session):
    return {row.content for row in session.labels.annotations}, set(session.labels.skipped)


nodes, classes = st.sampled_from(NODES), st.sampled_from("xyz")
actions = st.one_of(
    st.tuples(st.just("annotate"), nodes, classes),
    st.tuples(st.just("correct"), st.permutations(NODES), st.tuples(classes, classes, classes)),
    st.tuples(st.just("skip"), nodes),
    st.tuples(st.sampled_from(["remove", "reopen"]), st.lists(nodes)),
    st.tuples(st.just("rename_class"), classes, classes),
    st.tuples(st.sampled_from(["undo", "redo"])),
)


@settings(max_examples=8)
@given(st.lists(actions, min_size=4, max_size=10))
def test_undo_and_redo_match_stack_model_across_restarts(create_session, tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    undo_states, redo_states = [], []
    for name, *arguments in steps:
        with (session := create_session(path, classes=[*"xyz"])).open_store():
            state = get_state(session)
            if name in ("undo", "redo"):
                source, destination = (undo_states, redo_states)[:: 1 if name == "undo" else -1]
                assert bool(getattr(session, f"get_{name}")("Ann")) == bool(source)
                if source:
                    getattr(session, name)("Ann")
                    assert get_state(session) == source.pop()
                    destination.append(state)
            elif name == "rename_class" and not session.find_class(arguments[0]):
                continue
            elif getattr(session, name)(*arguments, "Ann"):
                undo_states.append(state)
                redo_states.clear()
            assert session.notices == []
            updated, rebuilt = session.labels, LabelSnapshot.create(session.labels.annotations)
            assert (updated.by_node, updated.resolved) == (rebuilt.by_node, rebuilt.resolved)


def test_undo_is_per_annotator_and_ignores_stale_requests(create_session, true_labels):
    with (session := create_session("l.csv")).open_store():
        change = session.annotate("001", "a", "Ann")
        assert session.annotate("001", "a", "Ann") is None
        session.annotate("002", "b", "Bo")
        session.undo("Ann", change.id)
        assert get_labels(session) == {"002": "b"}
        with pytest.raises(InputError, match="no longer the next"):
            session.undo("Bo", change.id)


def test_correction_replaces_annotators_answer_and_overrules_others(create_session, true_labels):
    Path("other.csv").write_text("node,label\n003,a\n")
    with (session := create_session("l.csv", "other.csv")).open_store():
        session.annotate("001", "a", "Ann")
        session.annotate("002", "a", "Bo")
        for node in NODES:
            session.correct([node], ["b"], "Ann")
        assert get_labels(session) == dict.fromkeys(NODES, "b")
    rows = ["node,label,by,settles", "001,b,Ann,", "002,a,Bo,", "002,b,Ann,yes", "003,b,Ann,yes"]
    assert Path("l.csv").read_text().splitlines() == rows
    assert Path("other.csv").read_text() == "node,label\n003,a\n"


def test_correction_overrules_settled_label_of_later_file(create_session, true_labels):
    rows = "".join(f"001,a,p{index},yes\n" for index in range(300))
    Path("l.csv").write_text(f"node,label,by,settles\n{rows}")
    Path("review.csv").write_text("node,label,settles\n003,a,yes\n")
    with (session := create_session("l.csv", "review.csv")).open_store():
        session.correct(["003"], ["b"], "Ann")
        assert get_labels(session)["003"] == "b"


def test_undo_removes_class_that_no_label_has(create_session, true_labels):
    with (session := create_session("l.csv", task="multi-label", classes=["d"])).open_store():
        session.annotate("001", "a")
        session.annotate("002", "a|d|tpyo")
        session.undo()
        assert session.labels.classes == ("d", "a")


def test_class_with_comma_survives_removal_of_other_sets(create_session, true_labels):
    with (session := create_session("l.csv", task="multi-label")).open_store():
        session.annotate("001", "a|b")
        session.annotate("002", "Arts, crafts")
        session.remove(["001"])
    assert create_session("l.csv", task="multi-label").labels.classes == ("Arts, crafts",)


def test_bulk_answer_is_one_undo_step_and_one_piece_of_evidence(create_session, true_labels):
    group = [node for node, label in true_labels.items() if label == "cooking"]
    with (session := create_session("l.csv")).open_store():
        session.annotate("001", "astronomy")
        session.correct(group, ["cooking"] * len(group))
        resumed = create_session("l.csv")
        assert len(resumed.labels.labelled) == len(group) + 1 > 20
        assert len(resumed.model.learner.view.labelled) == 2
        assert resumed.model.estimate() is None
        assert not set(group) & set(resumed.node_ids[resumed.model.select_rows(120)])
        session.undo()
        assert get_labels(session) == {"001": "astronomy"}


def test_merge_covers_read_only_sources_and_declared_classes(create_session, true_labels):
    Path("other.csv").write_text("node,label\n003,Gardnening\n")
    with (session := create_session("l.csv", "other.csv", classes=["gardnening"])).open_store():
        session.annotate("001", "gardnening")
        session.annotate("002", "gardening")
        session.rename_class("gardnening", "GARDENING")
        assert session.labels.classes == ("gardening",)
        assert get_labels(create_session("other.csv", "l.csv")) == dict.fromkeys(NODES, "gardening")
        session.undo()
        assert get_labels(session) == {"001": "gardnening", "002": "gardening", "003": "gardnening"}
    assert Path("other.csv").read_text() == "node,label\n003,Gardnening\n"


def test_guidelines_are_saved_and_follow_renames(create_session, true_labels):
    Path("l.csv.guide.toml").write_text('# Agreed on Monday\n[classes]\nold = "unused"\n')
    with (session := create_session("l.csv")).open_store():
        session.set_guidelines(Guidelines('Use "title".\nNo guesses.', {"a b": "First"}))
    with (session := create_session("l.csv")).open_store():
        assert session.labels.classes == ("a b",)
        session.rename_class("a b", "c")
        assert session.guidelines == Guidelines('Use "title".\nNo guesses.', {"c": "First"})
    assert "# Agreed on Monday" in Path("l.csv.guide.toml").read_text()


@pytest.mark.parametrize("text", ["classes = 1", "[classes]\na = 1", "notes = ''", "a: b"])
def test_invalid_guidelines_are_refused(create_session, true_labels, text):
    Path("l.csv.guide.toml").write_text(text)
    with pytest.raises(InputError, match=r"l\.csv\.guide\.toml"):
        create_session("l.csv")


annotations = st.builds(
    Annotation,
    nodes,
    st.sampled_from("xy"),
    st.sampled_from(["", "p", "q", "model: m"]),
    settles=st.just(False),
    bulk_id=st.just(""),
    origin=st.just("l.csv"),
)


@given(st.lists(annotations, max_size=8))
def test_label_is_trusted_only_if_all_people_agree(rows):
    rows = [row._replace(position=index) for index, row in enumerate(rows)]
    labels = LabelSnapshot.create(rows).list_training_labels()
    opinions = {
        n: {r.label for r in rows if r.node == n and not r.is_model_labelled} for n in NODES
    }
    expected = {(node, *labels) for node, labels in opinions.items() if len(labels) == 1}
    assert {label[:2] for label in labels if label.annotator is None} == expected
    assert {label[:2] for label in labels} == {row[:2] for row in rows}
    assert len({(label.node, label.annotator) for label in labels}) == len(labels)
