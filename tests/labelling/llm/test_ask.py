import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from alenv.labelling.llm.endpoint import is_openai_url

KEY = "sk-not-a-real-key"
CLASSES = "astronomy,cooking,gardening,sailing"


def make_completion(content, finish_reason="stop"):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


@pytest.fixture
def endpoint(true_labels, read_rows, monkeypatch):
    """A model that knows the answers, once the replies in `scripted_replies` are used up."""
    books = read_rows("library/nodes.csv")
    subjects = {(book["title"], book["keywords"]): true_labels[book["id"]] for book in books}
    state, is_closed = (
        SimpleNamespace(scripted_replies=[], prompts=[], requests=[]),
        threading.Event(),
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            state.requests.append((self.path, self.headers, request))
            state.prompts.append(prompt := request["messages"][0]["content"])
            book = re.search(r"title: (.*)\nkeywords: (.*)", prompt).groups()
            reply = state.scripted_replies.pop(0) if state.scripted_replies else None
            if reply == "timeout":
                return is_closed.wait()
            status, body = reply or make_completion(subjects[book].title() + ".")
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            headers = {"content-type": "application/json", "content-length": len(content)}
            for name, value in (headers | {"retry-after-ms": 1, "location": "/moved"}).items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        state.ask = f"ask library --classes {CLASSES} --endpoint {state.url} --model m --out m.csv"
        state.ask += " --key-variable OPENAI_API_KEY"
        yield state
        is_closed.set()
        server.shutdown()


def test_run_resumes_and_output_serves_as_guesses(run_cli, endpoint, true_labels, read_rows):
    for n in (10, 10, 40, 5):
        run_cli(f"{endpoint.ask} -n {n} --setting temperature=0")
    table = read_rows("m.csv")
    assert len(endpoint.prompts) == len({row["node"] for row in table}) == len(table) == 40
    assert all((row["label"], row["by"]) == (true_labels[row["node"]], "model: m") for row in table)
    path, headers, request = endpoint.requests[0]
    assert (path, request["temperature"]) == ("/v1/chat/completions", 0)
    assert headers["authorization"] == f"Bearer {KEY}"
    for flag in ("--guesses", "--labels"):
        assert "40 model-labelled" in run_cli(f"predict library {flag} m.csv --out p.csv").err
        assert sum(row["label"] == true_labels[row["node"]] for row in read_rows("p.csv")) > 100
        assert all(float(row["confidence"]) < 1 for row in read_rows("p.csv"))


def test_guide_commands(run_cli, endpoint, true_labels, read_rows):
    page = (Path(__file__).parents[3] / "docs/guides/language-models.md").read_text()
    Path("labels.csv").write_text("node,label\n001,astronomy\n001,sailing\n002,sailing\n")
    for line in re.findall(r"^alenv (.*)", page, re.MULTILINE):
        run_cli(line.replace("http://localhost:8080/v1", endpoint.url))
    assert read_rows("review.csv")[0]["node"] == "001"
    assert (
        sum(row["label"] == true_labels[row["node"]] for row in read_rows("predictions.csv")) > 100
    )


def test_dry_run_prints_prompts_without_requests(run_cli, endpoint):
    Path("l.csv").write_text("node,label\n001,astronomy\n")
    command = f"{endpoint.ask} -n 4 --labels l.csv --ignore format"
    printed_prompts = re.split(r"\n?--- \d+\n", run_cli(f"{command} --dry-run").out.rstrip())[1:]
    assert (endpoint.prompts, Path("m.csv").exists()) == ([], False)
    run_cli(command)
    assert printed_prompts == endpoint.prompts
    assert all("It is linked to" in prompt and "format" not in prompt for prompt in printed_prompts)


def test_abstentions_are_not_requested_again(run_cli, endpoint, read_rows):
    replies = ["not cooking", "", None, f"=1+1 {KEY}\n\x1b\ud800"]
    endpoint.scripted_replies += [*map(make_completion, replies), (200, {"choices": []})]
    assert "1 model-labelled nodes and 5 abstentions" in run_cli(f"{endpoint.ask} -n 6").err
    assert [row["reply"] for row in read_rows("m.csv")][:4] == [
        "not cooking",
        "",
        "",
        "'=1+1 [key] ??",
    ]
    run_cli(f"{endpoint.ask} -n 8")
    assert len(endpoint.prompts) == len(set(endpoint.prompts)) == 8


def test_rate_limit_is_retried(run_cli, endpoint, read_rows):
    endpoint.scripted_replies += [(429, {}), (503, {}), None, *[(429, {})] * 3]
    assert "429" in run_cli(f"{endpoint.ask} -n 3 --retries 2", exit_code=2).err
    assert len(read_rows("m.csv")) == 1
    run_cli(f"{endpoint.ask} -n 3")
    assert (len(read_rows("m.csv")), len(endpoint.prompts)) == (3, 8)


def test_timeout_counts_toward_node_limit(run_cli, endpoint, read_rows):
    endpoint.scripted_replies += ["timeout"]
    result = run_cli(f"{endpoint.ask} -n 3 --retries 0 --timeout 1", exit_code=2)
    assert "timed out" in result.err
    assert (len(read_rows("m.csv")), len(endpoint.prompts)) == (2, 3)


@pytest.mark.parametrize(
    ("reply", "message", "requests"),
    [
        ((401, {"error": {"message": f"Wrong key {KEY}"}}), "401: Wrong key [key]", 1),
        ((404, ""), "Check the model", 1),
        ((307, ""), "307", 1),
        ((400, {"error": "too long"}), "too long", 6),
        ((200, "<html>"), "not a chat completion", 3),
        ((200, ""), "not a chat completion", 3),
    ],
)
def test_failures_stop_early(run_cli, endpoint, read_rows, reply, message, requests):
    endpoint.scripted_replies += [reply] * 9
    result = run_cli(f"{endpoint.ask} -n 9", exit_code=2)
    assert message in result.err
    assert KEY not in result.err
    assert (read_rows("m.csv"), len(endpoint.prompts)) == ([], requests)


def test_invalid_flags_send_no_request(run_cli, endpoint):
    expected = Path("answers.csv").read_text()
    for old, new, message in [
        (f"--endpoint {endpoint.url}", "", "Missing option '--endpoint'"),
        ("http://", "", "must be like"),
        (CLASSES, "a", "two or more"),
        ("m.csv", "answers.csv", "no model gave"),
        ("m.csv", "library/nodes.csv", "is an input"),
        ("library", "synthetic(nodes=50)", "no text"),
        (f"--classes {CLASSES}", "--task regression", "--instructions"),
        ("OPENAI_API_KEY", "NO_SUCH_VARIABLE", "that is set"),
        ("m.csv", "m.csv --max-error 0.1", "cannot prove"),
    ]:
        assert message in run_cli(endpoint.ask.replace(old, new), exit_code=2).err
    assert (endpoint.prompts, Path("answers.csv").read_text()) == ([], expected)


@pytest.mark.parametrize("is_key_named", [False, True])
def test_openai_settings_do_not_reach_other_endpoints(run_cli, endpoint, monkeypatch, is_key_named):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "private-setting")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private-setting")
    run_cli(f"{endpoint.ask if is_key_named else endpoint.ask.partition(' --key')[0]} -n 1")
    headers = str(endpoint.requests[0][1])
    assert "private-setting" not in headers
    assert (KEY in headers) == is_key_named


def test_only_openai_hosts_count_as_openai():
    urls = ["https://api.openai.com/v1", "https://eu.api.openai.com/v1", "http://api.openai.com"]
    urls += ["https://api.openai.com.example/v1", "https://myapi.openai.com/v1"]
    assert list(map(is_openai_url, urls)) == [True, True, False, False, False]


def test_truncated_reply_is_retried_and_never_stored(run_cli, endpoint, read_rows):
    truncated = [make_completion(None, "length"), make_completion("cooking", "length")]
    endpoint.scripted_replies += [truncated[0], None, *truncated]
    assert "cut off" in run_cli(f"{endpoint.ask} -n 2", exit_code=2).err
    assert (len(read_rows("m.csv")), len(endpoint.prompts)) == (1, 4)
    assert "2 model-labelled nodes and 0 abstentions" in run_cli(f"{endpoint.ask} -n 2").err


def test_structured_output_is_requested_until_refused(run_cli, endpoint):
    endpoint.scripted_replies += [(400, {"error": "response_format is not supported"})]
    assert "2 model-labelled nodes" in run_cli(f"{endpoint.ask} -n 2").err
    run_cli(f"{endpoint.ask} -n 3 --setting response_format=null")
    first_format, *other_formats = (
        request.get("response_format") for *_, request in endpoint.requests
    )
    assert first_format["json_schema"]["schema"]["properties"]["label"]["enum"] == CLASSES.split(
        ","
    )
    assert other_formats == [None] * 3


def test_prompt_includes_guidelines(run_cli, endpoint):
    Path("g.toml").write_text('guidelines = "By subject."\n[classes]\ncooking = "Recipes"\n')
    output = run_cli(f"{endpoint.ask} -n 1 --guidelines g.toml --dry-run").out
    assert "By subject.\n\nThe classes:\ncooking: Recipes" in output
