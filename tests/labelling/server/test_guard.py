import json
import re
from pathlib import Path

from alenv.labelling.server.app import create_app

ANSWER = json.dumps({"name": "a", "node": "001", "label": ["x"]})


def test_every_route_requires_token(serve, read_rows):
    client = serve()
    paths = [route.path for route in create_app(client.service).routes]
    assert len(paths) > 15
    for path in [*paths, "/docs"]:
        for query in ("", f"?token={client.token[:-1]}", "?token=%C3%A9"):
            assert client.request(path + query)[0] == client.request(path + query, ANSWER)[0] == 403
    assert client.request("/")[2]["content-type"].startswith("text/plain")
    assert read_rows("l.csv") == []


def test_rejects_other_hosts_other_origins_and_large_bodies(serve, read_rows):
    client = serve(settings={"public_hosts": ["Labels.example", "proxy.example:8443"]})

    def post_answer(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.request(f"/api/answer?token={client.token}", ANSWER, headers)[0]

    for host in ("other.example", "localhost.example", "other.example@localhost", "", "[x"):
        assert post_answer(host=host) == 403
    for origin in (
        "http://other.example",
        "null",
        "http://127.0.0.1:1",
        "https://labels.example.x",
    ):
        assert post_answer(origin=origin) == 403
        assert post_answer(origin=origin, sec_fetch_site="same-origin") == 403
    for origin in ("https://labels.example:444", "https://proxy.example"):
        assert post_answer(origin=origin) == 403
        assert post_answer(origin=origin, sec_fetch_site="same-site") == 403
    assert post_answer(content_length="64001") == 413
    assert post_answer(transfer_encoding="chunked") in (400, 411)
    assert read_rows("l.csv") == []
    assert post_answer(origin=f"http://{client.host}") == post_answer(host="localhost:9") == 200
    assert post_answer(host="labels.example", origin="https://labels.example") == 200
    assert post_answer(origin="https://labels.example") == 200
    assert post_answer(origin="https://proxy.example:8443") == 200
    assert post_answer(origin="https://labels.example:444", sec_fetch_site="same-origin") == 200


def test_invalid_input_gets_message_without_flags_and_is_not_saved(serve):
    client = serve()
    responses = [
        *(
            client.answer(n, "001", "x", status_code=400)
            for n in ("", "a" * 61, "model: x", "\x1b")
        ),
        *(client.answer("a", "001", x, status_code=400) for x in ("", "NA", "a" * 201, "a\nb")),
        client.answer("a", "1", "x", status_code=400),
        client.answer("a", "001", "x", may_create=False, status_code=400),
        client.answer("a", "001", "x", group_index=-1, status_code=400),
        client.get("node", 400, node="../l.csv"),
        client.get("explanation", 400, node="1"),
        client.get("nodes", 422, confidence="high"),
        client.post("history/undo", change_id=1, status_code=400),
        client.post("bulk", action="clear", result_id="", nodes=None, status_code=400),
        client.post("rename-class", old_name="x", new_name="y", status_code=400),
        client.post("guidelines", class_name="x", text="y", status_code=400),
        *(client.get("answer", 422, body) for body in ("{", "[]", '{"name": "a", "node": 1}')),
    ]
    assert [r["error"] for r in responses if "--" in r["error"] or not r["error"]] == []
    surrogate_answer = ANSWER.replace("x", r"\ud800")
    assert client.request(f"/api/answer?token={client.token}", surrogate_answer)[0] < 500
    assert Path("l.csv").read_text() == "node,label\n"


def test_page_loads_nothing_from_other_origins(serve):
    client = serve()
    status_code, html, headers = client.request(f"/?token={client.token}")
    assert status_code == 200
    assert re.findall(r"https?://[^\s\"]*", html) == ["http://www.w3.org/2000/svg"]
    assert "default-src 'none'" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"
