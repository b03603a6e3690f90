"""The page in headless Chromium."""

import random
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

CLASSES = ["art", "pub", "urn", "sea"]
# Each of these once acted as a shortcut, in part or as a whole.
WORDS = ["unknown", "music", "us 1", "s/2"]
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


class LabelFileModel:
    """What the label file must hold: a stack of (node, cell) steps, where a skip has no cell."""

    def __init__(self):
        self.steps, self.undone_steps = [], []

    def add_step(self, node, cell):
        self.steps.append((node, cell))
        self.undone_steps.clear()

    def step_history(self, direction):
        stacks = self.steps, self.undone_steps
        source, destination = stacks if direction == "undo" else stacks[::-1]
        if not source:
            return None
        destination.append(source.pop())
        return destination[-1][0]

    def list_rows(self):
        return sorted((node, cell) for node, cell in self.steps if cell is not None)


def enter_class(page, rng, name, is_toggle):
    method = rng.choice(["digit", "click", "search", "slash", "prefix"])
    if method == "digit" and name in CLASSES:
        page.press_keys(str(CLASSES.index(name) + 1))
    elif method == "click" and name in CLASSES:
        page.get_by_role("checkbox" if is_toggle else "button", name=name, exact=True).click()
    elif method == "prefix" or name not in CLASSES:
        # Neither a completion nor a new class is chosen by the first Enter.
        page.press_keys(*(name[:2] if name in CLASSES else name), "Enter")
        expect(page.locator(".highlighted")).to_contain_text(name)
        page.press_keys("Enter")
    else:
        page.press_keys(*"/" * (method == "slash"), *name, "Enter")


def enter_answer(page, rng, task, step):
    """Answer in one of the ways that the page offers, and return the expected cell."""
    if task == "regression":
        page.keyboard.type(cell := str(rng.randrange(-99, 99)))
        page.press_keys("Enter") if rng.random() < 0.5 else page.click_button("Save")
        return cell
    names = [*CLASSES, f"z{step}x"]
    if task == "classify":
        enter_class(page, rng, name := rng.choice(names), is_toggle=False)
        return name
    *names, last_name = rng.sample(names, rng.randint(1, 3))
    for name in names:
        enter_class(page, rng, name, is_toggle=True)
    if rng.random() < 0.5:
        page.keyboard.type(last_name)
        page.locator(".save").click()
    else:
        enter_class(page, rng, last_name, is_toggle=True)
        page.press_keys("Enter")
    return "|".join(sorted([*names, last_name]))


@pytest.mark.parametrize(("seed", "task"), [(0, "classify"), (1, "multi-label"), (2, "regression")])
def test_random_input_matches_label_file_model(page, serve, read_rows, seed, task):
    rng, model = random.Random(seed), LabelFileModel()
    page.start(serve(task=task, classes=",".join(CLASSES) * (task != "regression")).url)
    actions = ["answer"] * 5 + ["undo", "text"] * 2 + ["redo", "enter", "skip", "reload"]
    # A redo has an effect only right after an undo, which a shuffle rarely gives.
    actions = [*rng.sample(actions, len(actions)), "answer", "undo", "undo", "redo", "enter"]
    for step, action in enumerate(actions):
        node, uses_keyboard = page.get_node(), rng.random() < 0.5
        if action == "answer":
            model.add_step(node, enter_answer(page, rng, task, step))
        elif action == "skip":
            page.press_keys("ArrowRight") if uses_keyboard else page.click_button("Skip")
            model.add_step(node, None)
        elif action in ("undo", "redo"):
            changed_node = model.step_history(action)
            if uses_keyboard or changed_node is None:
                page.press_keys("Control+z" if action == "undo" else "Control+Shift+z")
            else:
                page.click_button(action.title())
            assert action == "redo" or page.get_node() == (changed_node or node)
        elif action == "text":
            page.press_keys(*(word := rng.choice(WORDS)), "ArrowRight", "Enter")
            assert page.locator(".answer input").input_value() == word
            page.press_keys("Escape")
        elif action == "enter":
            page.press_keys("Enter")
        else:
            page.reload()
        page.wait_until_saved()
        assert action not in ("text", "enter", "reload") or page.get_node() == node
        rows = sorted((row["node"], row["label"]) for row in read_rows("l.csv"))
        assert rows == model.list_rows(), f"step {step}: {action}"


def test_input_cannot_answer_unseen_question(page, serve, read_labels):
    first = page.start(serve(classes="x,y").url)
    requests = []
    page.route("**/api/answer*", lambda route: requests.append(route), times=1)
    for key in ["1", "2", "Enter", "ArrowRight", "t", "o", "p", "1", "Enter"]:
        page.keyboard.press(key)
    while not requests:
        page.wait_for_timeout(10)
    requests[0].continue_()
    page.wait_until_saved()
    assert page.locator(".answer input").input_value() == "top1"
    page.press_keys("Escape")
    page.get_by_role("button", name="x", exact=True).dispatch_event("click", {"detail": 2})
    page.locator("main").dispatch_event("keydown", {"key": "1", "repeat": True})
    page.wait_until_saved()
    assert read_labels() == {first: "x"}


def test_typed_text_and_digits_select_only_the_class_shown(page, serve, read_labels):
    page.start(serve(classes="2,0,80s,Alternative & Punk").url)
    page.press_keys("2")
    page.press_keys(*"80s", "Enter")
    page.press_keys(*"Alternative", "Enter")
    assert list(read_labels().values()) == ["2", "80s"]
    page.click_button("Create class Alternative")
    page.press_keys("/", *"21", "Enter", "Enter")
    page.press_keys("2", "1", "Enter")
    assert list(read_labels().values()) == ["2", "80s", "Alternative", "21", "21"]


def test_sets_from_hundreds_of_classes(page, serve, read_labels):
    classes = ",".join([f"topic {number}" for number in range(300)] + ["Café"])
    page.start(serve(classes=classes, task="multi-label").url)
    page.keyboard.type("2c 25")
    expect(page.locator(".option")).to_have_count(12)
    page.press_keys("ArrowDown", "ArrowDown", "Enter", *"cafe", "Enter", "Enter", "Enter")
    page.keyboard.type("topic 7|new")
    page.click_button("Save topic 7 · new (new)")
    assert list(read_labels().values()) == ["Café|topic 1|topic 250", "new|topic 7"]


def test_page_reports_external_edit_and_continues_after_restart(page, serve, read_labels):
    client = serve(classes="x,y")
    first = page.start(f"{client.url}&fast")
    page.press_keys("1")
    second = page.get_node()
    page.press_keys("2")
    Path("l.csv").write_text(Path("l.csv").read_text().replace(f"{first},x,a\n", ""))
    expect(page.locator(".notice")).to_contain_text(f"removed 'x' for {first}")
    assert read_labels() == {second: "y"}
    page.click_button("Reverse")
    assert read_labels() == {first: "x", second: "y"}

    third = page.get_node()
    client.stop()
    page.press_keys("1")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    serve(classes="x,y")
    page.press_keys("1")
    assert read_labels() == {first: "x", second: "y", third: "x"}
    expect(page.locator("#error")).to_be_hidden()


def test_correction_bulk_answer_merge_and_guidelines(page, serve, shop, write_labels, read_labels):
    write_labels("l.csv", {"0": "rock", "1": "rokc", "9": "jazz"})
    page.start(serve(**shop).url)
    page.open_view("Classes", ".class-list")
    page.get_by_label("Guidelines").fill("Judge by the album.")
    page.click_button("Save guidelines")
    page.get_by_label("Description of rock").fill("Guitars")
    page.press_keys("Enter")
    page.get_by_label("Name of rokc").fill("rock")
    page.click_button("Merge")
    assert read_labels() == {"0": "rock", "1": "rock", "9": "jazz"}

    page.open_view("Nodes", ".nodes")
    page.get_by_label("Search").fill("band z")
    expect(page.locator("tr[data-node]")).to_have_count(6)
    page.get_by_label("Select this page").check()
    page.click_button("Set label…")
    page.press_keys(*"jazz", "Enter")
    page.click_button("Song 20", exact=False)
    expect(page.locator(".guidelines")).to_have_text("Judge by the album.")
    expect(page.locator(".option small")).to_have_text("Guitars")
    page.press_keys("1")
    expect(page.locator("tr[data-node] td:nth-child(3)")).to_have_text(
        ["jazz", "jazz", "rock", "jazz", "jazz", "jazz"]
    )
    page.press_keys("Control+z")
    page.press_keys("Control+z")
    assert len(read_labels()) == 3

    page.open_view("Label", ".check")
    page.locator(".check").first.click()
    page.press_keys("1")
    assert len(read_labels()) > 4
    expect(page.locator(".check :checked")).to_have_count(0)


def test_review_of_sets_on_phone(page, serve, read_rows):
    long_set = "|".join(f"a long class name {number}" for number in range(12))
    rows = (f"{n},{long_set}|x,b\n{n},{long_set},c\n" for n in ("001", "002"))
    Path("l.csv").write_text("node,label,by\n" + "".join(rows))
    page.set_viewport_size({"width": 360, "height": 640})
    page.start(serve(task="multi-label").url)
    page.open_view("Review", ".answers")
    expect(page.locator(".answers li").first.locator(".chip")).to_have_count(13)
    expect(page.locator(".answers li").first.locator("mark", has_text="x")).to_be_visible()
    expect(page.locator("[aria-checked=true]")).to_have_count(13)
    page.locator(".save").click()
    expect(page.locator("[data-node='002'] h1")).to_be_in_viewport()
    assert read_rows("l.csv")[-1]["settles"] == "yes"
    page.reload()
    assert page.get_node() == "002"
    page.click_button("Undo")
    assert len(read_rows("l.csv")) == 4


def test_progress_is_live_and_reports_failed_download(page, serve, true_labels, read_rows):
    client = serve()
    page.start(f"{client.url}&fast")
    page.open_view("Progress", ".overview")
    page.click_button("Download CSV")
    expect(page.get_by_role("alert")).to_contain_text("download failed")
    for node in list(true_labels)[:14]:
        client.answer("b", node, true_labels[node])
    expect(page.locator(".headline")).to_contain_text("accuracy")
    expect(page.locator(".curve .band")).to_be_visible()
    expect(page.locator(".map .labelled")).to_have_count(14)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").press("Enter")
    assert len(read_rows(download.value.path())) == 120


def test_markup_stays_text_and_fits_phone_in_every_view(page, serve):
    markup = "<img src=x onerror=alert(1)><b>" + "w" * 25
    nodes = [f"<i>{number}" for number in range(4)]
    Path("e.csv").write_text("from,to\n" + "".join(f"{nodes[0]},{n}\n" for n in nodes[1:]))
    Path("n.csv").write_text(
        f"id,title,{markup}\n" + "".join(f"{n},{markup * 3}{n},{markup}{n}\n" for n in nodes)
    )
    Path("l.csv").write_text(f"node,label,by\n<i>0,{markup},{markup}\n<i>1,y,b\n<i>1,{markup},c\n")
    page.set_viewport_size({"width": 360, "height": 700})
    page.start(serve("e.csv", graph_options={"nodes": ["n.csv"]}).url, markup)
    views = {"Nodes": ".nodes", "Label": ".drawing", "Progress": ".map", "Review": ".answers"}
    for name, selector in (views | {"Classes": ".class-list"}).items():
        page.open_view(name, selector)
        assert name == "Classes" or markup in page.locator("main").text_content()
        assert page.locator("img, main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.skipif(not (NGINX and shutil.which("openssl")), reason="needs nginx and openssl")
def test_answers_pass_through_default_nginx_tls_proxy(page, serve, read_labels):
    client, directory = serve(classes="x,y", settings={"public_hosts": ["localhost"]}), Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    certificate_command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(certificate_command.split(), check=True, capture_output=True)
    temporary_kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    Path("nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in temporary_kinds)}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                location /job/ {{ proxy_pass http://{client.host}/; }}
            }}
        }}""")
    with subprocess.Popen([NGINX, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while nginx.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            node = page.start(f"https://localhost:{port}/job/?token={client.token}")
            page.press_keys("2")
        finally:
            nginx.terminate()
    assert read_labels() == {node: "y"}


def test_pair_shows_differences_and_takes_yes_no_and_unsure(page, serve, read_labels):
    for side, suffix in (("a", "lamp"), ("b", "LAMP &amp; shade")):
        rows = "".join(f"{side}{i},Model k{i} {suffix}\n" for i in range(6))
        Path(f"{side}.csv").write_text(f"id,name\n{rows}")
    client = serve("a.csv", graph_options={"pairs": "match", "right": "b.csv"})
    nodes = [page.start(client.url)]
    left, right = (f"k{node_id[1:]}" for node_id in nodes[0].split("~"))
    expected_words = ["amp", "shade"] if left == right else [left, right, "amp", "shade"]
    expect(page.locator(".pair mark")).to_have_text(expected_words)
    for key in ("y", "ArrowRight", "n"):
        page.press_keys("1", "Enter", key)
        nodes.append(page.get_node())
    expect(page.locator("#message")).to_have_text(f"Added 'No' for {nodes[2]}.")
    assert read_labels() == {nodes[0]: "True", nodes[2]: "False"}
    for node in [node for node in client.service.session.node_ids if node not in nodes][:14]:
        client.answer("b", node, str(node[1] == node[-1]))
    page.open_view("Progress", ".headline")
    expect(page.locator(".headline")).to_contain_text(["precision", "recall"])
