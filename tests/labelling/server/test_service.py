import csv
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from alenv.labelling.model import SessionModel

ANNOTATORS = ["a", "b", "c", "d", "e"]


def test_concurrent_annotators_get_distinct_questions(serve, true_labels, read_rows):
    client = serve()

    def annotate(name):
        node, rows = client.get_node(name), []
        for _ in range(6):
            response = client.answer(name, node, true_labels[node])
            rows.append({"node": node, "label": true_labels[node], "by": name})
            assert rows[-1] in read_rows("l.csv")
            node = response["question"]["node"]
        return rows

    with ThreadPoolExecutor(5) as pool:
        rows = [row for answers in pool.map(annotate, ANNOTATORS) for row in answers]
    assert len({row["node"] for row in rows}) == len(read_rows("l.csv")) == 30
    progress, labels = client.get("progress"), [row["label"] for row in rows]
    assert sorted(progress["annotators"]) == [[name, 6, None] for name in ANNOTATORS]
    assert dict(progress["label_counts"]) == {label: labels.count(label) for label in labels}


def test_repeated_requests_are_idempotent(serve, read_rows):
    client = serve()
    node = client.get_node()
    assert client.get_node() == node
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: client.answer("a", node, "x"), range(2))
    assert first["question"]["node"] == second["question"]["node"] != node
    assert "answered 'x'" in client.answer("a", node, "y")["warning"]
    assert "skipped" not in client.post("skip", node=node)["status"]["count_text"]
    assert read_rows("l.csv") == [{"node": node, "label": "x", "by": "a"}]


def test_undo_reverses_only_annotators_latest_change_once(serve, read_labels):
    client = serve()
    client.answer("a", first := client.get_node(), "x")
    change_id = client.answer("a", second := client.get_node(), "y")["status"]["undo"]["id"]
    client.post("skip", node=(skipped := client.get_node()))
    client.answer("b", other := client.get_node("b"), "z")
    client.post("history/undo", change_id=change_id, status_code=400)
    assert client.step_history("undo")["question"]["node"] == skipped
    response = client.post("history/undo", change_id=change_id)
    assert response["question"]["node"] == second
    assert response["message"] == f"Undo: Removed 'y' for {second}."
    client.post("history/undo", change_id=change_id, status_code=400)
    assert read_labels() == {first: "x", other: "z"}
    assert client.step_history("redo")["question"]["node"] != second
    assert read_labels() == {first: "x", other: "z", second: "y"}


def test_expired_question_is_reassigned_and_late_answer_saved(serve, read_rows, monkeypatch):
    Path("e.csv").write_text("from,to\np,q\n")
    client = serve("e.csv")
    abandoned, other = client.get_node("a"), client.get_node("b")
    assert "with others" in client.answer("b", other, "x")["empty_reason"][0]
    clock = "alenv.labelling.server.assignments.monotonic"
    monkeypatch.setattr(clock, lambda: time.monotonic() + 301)
    assert client.get_node("b") == abandoned
    assert client.get_node("a") is None
    assert client.answer("b", abandoned, "x")["empty_reason"][1] == "Every node has a label."
    assert "Every node has a label" in client.get_report("estimate")["note"]
    assert client.answer("a", abandoned, "y")["status"]["disputed_count"] == 1
    assert [row["by"] for row in read_rows("l.csv") if row["node"] == abandoned] == ["b", "a"]


def test_questions_continue_past_queue_while_fit_blocks(serve, monkeypatch):
    client, is_released, fit = serve(), threading.Event(), SessionModel.fit
    monkeypatch.setattr("alenv.labelling.server.service.PREFETCH_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(SessionModel, "fit", lambda *args: is_released.wait() and fit(*args))
    queued_nodes, nodes = client.service.prefetcher.plan.nodes, [client.get_node()]
    for _ in range(len(queued_nodes) + 3):
        nodes.append(client.answer("a", nodes[-1], "x")["question"]["node"])
    is_released.set()
    assert nodes[: len(queued_nodes)] == queued_nodes
    assert len(set(nodes)) == len(nodes)


def test_overlap_gives_second_opinions_and_agreement(serve):
    client = serve(classes="x,y", settings={"overlap": 1})
    nodes = []
    for _ in range(3):
        client.answer("a", node := client.get_node("a"), "x")
        nodes.append(node)
    assert len(set(nodes)) == 3
    for node, label in zip(nodes, "xy", strict=False):
        question = client.get("question", name="b")["question"]
        assert (question["node"], question["prediction"]) == (node, None)
        client.answer("b", node, label)
    assert client.post("skip", "b", node=nodes[2])["question"]["node"] not in nodes
    progress = client.get("progress")
    assert progress["annotators"] == [["a", 3, "1 of 2"], ["b", 2, "1 of 2"]]
    assert "1 of the 2 nodes" in progress["agreement"]


def test_card_lists_labelled_neighbours_with_directions(serve, write_labels):
    Path("e.csv").write_text("from,to\na,b\nb,c\nc,d\ne,b\n")
    write_labels("l.csv", {"a": "x", "d": "y", "c": "y", "e": "x"})
    question = serve("e.csv").get("question")["question"]
    (relation,) = question["relations"]
    neighbours = {n["name"]: (*n["label"], n["direction"]) for n in relation["neighbours"]}
    assert neighbours == {"a": ("x", "in"), "c": ("y", "out"), "e": ("x", "in")}
    assert question["prediction"]["label"] == question["prediction"]["probabilities"][0][:1]


def test_card_names_groups_two_hops_out_and_group_answer_is_one_step(serve, shop, read_labels):
    client = serve(**shop)
    client.answer("a", "4", "jazz")
    card = client.get("node", node="3")["card"]
    assert card["title"] == "Song 3"
    assert [value for _, value in card["attributes"]] == ["Record b", "Band w"]
    assert [r["neighbours"][0]["name"] for r in card["relations"]] == ["Record b", "6"]
    assert [(g["name"], g["size"]) for g in card["groups"]] == [("Record b", 1), ("Band w", 4)]
    client.answer("a", "3", "rock", group_index=card["groups"][1]["index"])
    assert read_labels() == dict.fromkeys("01235", "rock") | {"4": "jazz"}
    assert client.step_history("undo")["question"]["node"] == "3"
    assert read_labels() == {"4": "jazz"}
    assert client.get_report("nodes", search="RECORD band y é")["total_count"] == 6


@pytest.mark.parametrize("task", ["classify", "multi-label"])
def test_attributions_are_computed_on_request_only(
    serve, true_labels, write_labels, read_rows, task, monkeypatch
):
    write_labels("l.csv", labels := dict(list(true_labels.items())[:30]))
    rows, compute = [], SessionModel.compute_attributions
    monkeypatch.setattr(
        SessionModel, "compute_attributions", lambda *args: rows.append(args[1]) or compute(*args)
    )
    client = serve(task=task)
    explanation = client.get_report("explanation", node=client.get_node())
    assert len(rows) == 1
    weights = [attribution["weight"] for attribution in explanation["attributions"]]
    assert weights == sorted(weights, reverse=True) and 0 < sum(weights) <= 1
    titles = {(row["title"], labels.get(row["id"])) for row in read_rows("library/nodes.csv")}
    for attribution in explanation["attributions"]:
        assert (attribution["name"], explanation["prediction"]["probabilities"][0][0]) in titles


def test_review_lists_disputes_then_suspects_and_settles(
    serve, true_labels, write_labels, read_rows
):
    write_labels("one.csv", dict(list(true_labels.items())[:80]) | {"003": "sailing"})
    write_labels("two.csv", {"001": "cooking", "002": true_labels["002"]})
    client = serve(other_files=["one.csv", "two.csv"])
    dispute = client.get_report("review")
    assert dispute["card"]["answers"] == [["one.csv", ["astronomy"]], ["two.csv", ["cooking"]]]
    suspect = client.get_report("review", node=dispute["next_node"])
    assert (suspect["card"]["node"], suspect["prediction"]) == ("003", [true_labels["003"]])
    for node in ("001", "001", "003"):
        client.answer("a", node, true_labels[node], settles=True)
    assert "a has already" in client.answer("b", "001", "cooking", settles=True)["warning"]
    for node in ("001", "003"):
        assert (client.get_report("review", node=node)["card"] or {}).get("node") != node
    assert [(r["node"], r["settles"]) for r in read_rows("l.csv")] == [
        ("001", "yes"),
        ("003", "yes"),
    ]


def test_reports_and_download_match_predict_command(serve, true_labels, write_labels, run_cli):
    client = serve()
    assert client.get_report("estimate")["scores"] == client.get_report("curve")["points"] == []
    client.get("predictions.csv", 400)
    write_labels("l.csv", true_labels, 30)
    download = list(csv.reader(client.get("predictions.csv", probabilities=True).splitlines()))
    output = run_cli("predict library --labels l.csv --probabilities").out
    expected = list(csv.reader(output.splitlines()))
    assert download[0] == expected[0]
    assert sum(a[:2] == b[:2] for a, b in zip(download, expected, strict=True)) >= 119
    curve, estimate = client.get_report("curve")["points"], client.get_report("estimate")
    assert [point[0] for point in curve] == [10, 13, 17, 22, 29, 30]
    assert f"{curve[-1][1]:.0%}" == estimate["scores"][0]["value"]
    assert all(low <= value <= high for _, value, low, high in curve)
    assert [" to " in text for _, text in estimate["recalls"]] == [True] * 4
    points = client.get_report("map")["points"]
    assert (len(points), sum(point[4] for point in points)) == (120, 30)


@pytest.mark.parametrize(
    ("task", "labels", "expected_cells", "invalid_label"),
    [
        ("regression", [["1.50"], ["-2"], ["1e3"]], ["1.5", "-2", "1000"], ["1,500"]),
        ("multi-label", [["b", "a"], [], ["A"]], ["a|b", "[]", "a"], ["a", "\0"]),
        ("search(positive='a')", [["not a"], ["a"], ["A"]], ["not a", "a", "a"], ["a", "b"]),
    ],
)
def test_every_task_is_served(serve, read_labels, task, labels, expected_cells, invalid_label):
    client = serve(task=task)
    for label in labels:
        client.answer("a", client.get_node(), *label)
    assert "--" not in client.answer("a", "001", *invalid_label, status_code=400)["error"]
    assert list(read_labels().values()) == expected_cells
    assert sum(count for _, count in client.get("progress")["label_counts"]) == 3
    assert len(client.get("predictions.csv").splitlines()) == 121
    assert client.get_report("nodes", sort="uncertain")["rows"][0]["confidence"]
    card = client.get_report("review")["card"]
    assert card is None or card["node"] in read_labels()


def test_invalid_label_file_blocks_answers_until_repaired(serve, read_labels):
    client = serve()
    client.answer("a", first := client.get_node(), "x")
    content, second = Path("l.csv").read_text(), client.get_node()
    Path("l.csv").write_text(content + "nobody,x,\n")
    assert "row 3" in client.answer("a", second, "y", status_code=400)["error"]
    Path("l.csv").write_text(content)
    client.answer("a", second, "y")
    assert read_labels() == {first: "x", second: "y"}


def test_error_bound_job_runs_through_stages_and_hides_audit_predictions(serve, true_labels):
    client, stage_indices = serve(max_error=0.1), []
    session, prefetcher = client.service.session, client.service.prefetcher
    while question := (response := client.get("question"))["question"]:
        node = question["node"]
        stage_indices.append(response["status"]["stage"]["index"])
        if session.is_audit_sample(node):
            assert question["prediction"] is None
            if stage_indices.count(1) == 1:
                assert client.get_report("explanation", node=node)["prediction"] is None
                assert client.get_report("nodes", search=node)["rows"][0]["prediction"] is None
        client.answer("a", node, true_labels[node])
        prefetcher.wait_for_plan(None)
    assert stage_indices[0] == 0 and 1 in stage_indices
    assert len(stage_indices) < len(true_labels)
    assert response["empty_reason"][0] == "The error bound is proven"


def test_card_order_follows_answers_and_undo(serve):
    Path("e.csv").write_text("from,to\na,b\na,c\na,d\n")
    client = serve("e.csv")

    def list_neighbours():
        (relation,) = client.get("node", node="a")["card"]["relations"]
        return "".join(neighbour["name"] for neighbour in relation["neighbours"])

    assert list_neighbours() == "bcd"
    client.answer("a", "d", "x")
    assert list_neighbours() == "dbc"
    client.step_history("undo")
    client.answer("a", "c", "x")
    assert list_neighbours() == "cbd"


def test_undo_after_external_edit_reports_what_it_removed(serve, read_labels):
    client = serve(classes="x,y")
    for node in ("001", "002", "003"):
        client.answer("a", node, "x")
    content = Path("l.csv").read_text()
    Path("l.csv").write_text(content.replace("003,x", "003,y"))
    labels = read_labels()
    assert labels == {"001": "x", "002": "x", "003": "y"}
    message = client.step_history("undo")["message"]
    (node,) = labels.keys() - read_labels().keys()
    assert message == f"Undo: Removed {labels[node]!r} for {node}."
