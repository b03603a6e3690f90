from pathlib import Path

import pytest


@pytest.fixture
def client(serve, true_labels):
    rows = (f"{node},{true_labels[node]},{'ab'[int(node) % 2]}\n" for node in [*true_labels][:20])
    Path("l.csv").write_text("node,label,by\n" + "".join(rows) + "001,cooking,c\n")
    return serve()


def query_all_rows(client, **query):
    pages = [client.get_report("nodes", **query)]
    for offset in range(50, pages[0]["total_count"], 50):
        pages.append(client.get_report("nodes", **query, offset=offset))
    return [row for page in pages for row in page["rows"]]


def test_filters_match_reference_predicates(client, read_rows):
    client.post("skip", node="050")
    rows = query_all_rows(client)
    texts = {row["id"]: " ".join(row.values()).lower() for row in read_rows("library/nodes.csv")}
    assert [row["node"] for row in rows] == list(texts)
    for query, predicate in [
        (
            {"search": "NOTES on"},
            lambda r: "notes" in texts[r["node"]] and "on" in texts[r["node"]],
        ),
        ({"status": "disputed"}, lambda r: r["node"] == "001"),
        ({"status": "skipped"}, lambda r: r["node"] == "050"),
        ({"status": "unlabelled"}, lambda r: not r["annotators"]),
        ({"label": "sailing"}, lambda r: r["label"] == ["sailing"]),
        ({"prediction": "sailing"}, lambda r: r["prediction"] == ["sailing"]),
        ({"annotator": "b", "status": "labelled"}, lambda r: "b" in r["annotators"]),
    ]:
        expected = list(filter(predicate, rows))
        assert 0 < len(expected) < len(rows)
        assert query_all_rows(client, **query) == expected
    confident = query_all_rows(client, confidence="0.805-1", sort="confident")
    percentages = [int(row["confidence"][:-1]) for row in rows if row["prediction"]]
    expected = sorted((value for value in percentages if value > 80), reverse=True)
    assert [int(row["confidence"][:-1]) for row in confident] == expected != []
    assert client.get_report("nodes", sort="recent")["rows"][0]["node"] == "001"
    assert client.get_report("nodes", search="(", offset=500)["rows"] == []


def test_confirm_saves_predictions_as_shown_in_one_undo_step(client, read_rows, read_labels):
    page = client.get_report("nodes", prediction="sailing", status="unlabelled")
    first, *others = (row["node"] for row in page["rows"])
    client.answer("b", first, "cooking")
    rows, labels = read_rows("l.csv"), read_labels()
    client.post("bulk", action="confirm", result_id=page["result_id"], nodes=None)
    assert read_labels() == labels | dict.fromkeys(others, "sailing")
    client.step_history("undo")
    assert (len(read_rows("l.csv")), read_labels()) == (len(rows), labels)


def test_bulk_label_clear_and_reopen(client):
    def apply_action(action, nodes, **body):
        result_id = client.get_report("nodes")["result_id"]
        client.post("bulk", action=action, result_id=result_id, nodes=nodes, **body)
        rows = client.get_report("nodes")["rows"]
        return [(row["status"], row["label"]) for row in rows if row["node"] in nodes]

    nodes = ["001", "002", "003", "040"]
    assert apply_action("label", nodes, label=["x"]) == [("labelled", ["x"])] * 4
    assert apply_action("clear", nodes) == [("unlabelled", None)] * 4
    client.post("skip", node="041")
    assert apply_action("reopen", ["041"]) == [("unlabelled", None)]
