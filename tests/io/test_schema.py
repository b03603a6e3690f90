"""Writing, editing and reusing a schema."""

import re
from pathlib import Path

import pytest

from alenv import InputError, Schema, infer_schema, load_graph
from alenv.cli import main
from alenv.datasets import load_source

SHOP = {
    "people.csv": "id,age,zip,born,team\n1,30,10115,01/02/1970,a\n"
    "2,41,10115,01/03/1970,b\n3,52,80331,01/04/1970,\n",
    "orders.csv": "id,buyer,person_id,total\n7,1,2,5.5\n8,3,2,6.5\n",
}
OPTIONS = {"target": "people", "label_column": "team"}


@pytest.fixture(scope="module")
def schema_text(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    for name, text in SHOP.items():
        (directory / name).write_text(text)
    infer_schema(directory, **OPTIONS).write(directory / "schema.toml")
    return (directory / "schema.toml").read_text()


@pytest.fixture
def edit_schema(write_files, schema_text):
    """Write the shop and its schema, with each `old` text replaced by the following `new` one."""

    def edit_schema(*replacements):
        write_files(SHOP)
        text = schema_text
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        Path(".schema.toml").write_text(text)
        return ".schema.toml"

    return edit_schema


def test_toml_round_trip_with_reasons(edit_schema):
    path = edit_schema()
    assert Schema.read(path) == infer_schema(".", **OPTIONS)
    assert (
        'person_id = {references = "people", column = "id"} # name and values fit'
        in Path(path).read_text()
    )
    graph, expected = load_graph(".", schema=path), load_graph(".", **OPTIONS)
    assert (graph.fingerprint, graph.classes) == (expected.fingerprint, ("a", "b"))


def test_edits_correct_inferences(edit_schema):
    path = edit_schema(
        *('zip = {role = "feature", type = "number"}', 'zip = {type = "category"}'),
        *('born = {role = "display", type = "date"}', 'born = {type = "date", day_first = true}'),
        *("person_id = {", 'buyer = {references = "people"}\nperson_id = {'),
    )
    result = load_source(".", schema=path)
    assert result.graph.features.tolist() == [[30, 31, 1, 0], [41, 59, 1, 0], [52, 90, 0, 1]]
    assert "buyer" in {hop.relation for hop in result.graph.relations}


def test_label_separator_is_recorded_and_can_be_corrected(write_files):
    nodes = 'id,label\n1,"a;b,c"\n2,a;b\n3,c\n4,a\n'
    write_files({"nodes.csv": nodes, "edges.csv": "from,to\n1,2\n3,4\n"})
    schema = infer_schema(".", label_kind="sets")
    assert schema.label_separator == ";"
    assert load_graph(".", schema=schema).classes == ("a", "b", "b,c", "c")
    schema.label_separator = ","
    assert load_graph(".", schema=schema).classes == ("a", "a;b", "c")


@pytest.mark.parametrize(("decimal_comma", "scale"), [(None, 1), (False, 1000)])
def test_decimal_comma_of_weights_and_labels_can_be_corrected(write_files, decimal_comma, scale):
    nodes, edges = "id;label\n1;1,200\n2;2,500\n3;3,100\n", "from;to;weight\n1;2;1,500\n2;3;2,250\n"
    write_files({"nodes.csv": nodes, "edges.csv": edges})
    schema = infer_schema(".", label_kind="numbers")
    for table in schema.tables.values():
        table.decimal_comma = decimal_comma
    schema.write("schema.toml")
    graph = load_graph(".", schema="schema.toml")
    assert graph.labels / scale == pytest.approx([1.2, 2.5, 3.1])
    (weights,) = graph.weights.values()
    assert weights.data / scale == pytest.approx([1.5, 2.25])


def test_options_override_schema_without_changing_it(write_files):
    write_files(SHOP)
    schema = infer_schema(".", **OPTIONS)
    result = load_source(".", schema=schema, label_column="zip", ignore="age", links="buyer=people")
    assert (result.graph.classes, result.graph.features) == (("10115", "80331"), None)
    assert len(result.edge_rows) == 3
    assert schema == infer_schema(".", **OPTIONS)


def test_new_tables_and_columns_are_reported_and_not_used(load, edit_schema):
    path, expected = edit_schema(), load_graph(".", **OPTIONS).fingerprint
    people = "".join(
        f"{line},{n or 'height'}\n" for n, line in enumerate(SHOP["people.csv"].splitlines())
    )
    result = load({"people.csv": people, "edges.csv": "from,to\n1,2\n"}, schema=path)
    assert result.graph.fingerprint == expected
    assert "(born, height); edges.csv" in result.summarize_unused()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("people.csv", "age", "years", r"people.csv has no column 'age'.*columns.people"),
        ("people.csv", "team", "squad", r"people.csv has no column 'team'.*label_columns"),
        ("people.csv", "30", "thirty", r"people.csv.*'age' the type 'number'.*'thirty'"),
        ("orders.csv", "person_id", "who", r"orders.csv has no column 'person_id'.*tables.orders"),
    ],
)
def test_changed_data_names_table_and_column(load, edit_schema, name, old, new, message):
    path = edit_schema()
    with pytest.raises(InputError, match=message):
        load({name: SHOP[name].replace(old, new)}, schema=path)


def test_missing_table_raises(edit_schema):
    path = edit_schema()
    Path("orders.csv").unlink()
    with pytest.raises(InputError, match="no table 'orders'"):
        load_graph(".", schema=path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "format 2"),
        ("format = 1", "format = ", "line 6"),
        ("primary_key", "primary_kye", "tables.orders.primary_kye: no such field"),
        ('type = "number"', 'type = "float"', r"columns.orders.buyer.type: .*'category'"),
        ('role = "nodes"', 'role = "edges"', "needs two endpoints"),
        ('references = "people"', 'references = "persons"', "persons"),
        ("[columns.people]", "[columns.persons]", "persons"),
        ('target = "people"', 'target = "staff"', "staff"),
    ],
)
def test_invalid_schema_raises(edit_schema, old, new, message):
    with pytest.raises(InputError, match=message):
        load_graph(".", schema=edit_schema(old, new))


def test_schema_holds_reading_options_and_allows_renamed_file(load):
    files = {
        "week1.txt": "é b c\nb c\n".encode("cp1252"),
        "people.csv": "id,label\né,NA\nb,x\nc,y\n".encode("cp1252"),
    }
    options = {
        "nodes": "people.csv",
        "layout": "adjacency",
        "encoding": "cp1252",
        "unlabelled": "NA",
    }
    expected = load(files, "week1.txt", **options).graph
    schema = infer_schema("week1.txt", **options)
    graph = load({"week2.txt": files["week1.txt"]}, "week2.txt", schema=schema).graph
    assert (graph.fingerprint, graph.labels.tolist()) == (expected.fingerprint, [-1, 0, 1])


def test_schema_flags(write_files, capsys):
    write_files(SHOP)
    reports = []
    for flags in (
        ["--target", "people", "--label-column", "team", "--write-schema", ".s.toml"],
        ["--schema", ".s.toml"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main(["info", ".", *flags])
        reports.append(
            [
                line
                for line in capsys.readouterr().out.splitlines()
                if line.startswith(("Edges", "Labels"))
            ]
        )
    assert reports[0] == reports[1] != []


def test_sources_without_tables_have_no_schema():
    with pytest.raises(InputError, match="Only tables"):
        infer_schema("synthetic")
    with pytest.raises(InputError, match="tables only"):
        load_graph("synthetic", schema=Schema())


def test_schema_holds_markup_id_attribute(load):
    text = 'graph [ node [ id 0 name "a" ] node [ id 1 name "b" ] edge [ source 0 target 1 ] ]'
    load({"g.gml": text}, "g.gml")
    schema = infer_schema("g.gml", id_column="name")
    assert load_graph("g.gml", schema=schema).ids.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        ("Lee, Al;Poe, Ed\nPoe, Ed;Fox, Jo\n", {"separator": ";"}, "Fox, Jo|Lee, Al|Poe, Ed"),
        ("Week,3\na,b\nb,c\n", {"title_rows": 1, "header": False}, "a|b|c"),
        ("x:,a\na,b\n", {"title_rows": 0, "header": False}, "a|b|x:"),
        ("% from,to\na,b\n", {"header": False}, "a|b"),
    ],
)
def test_schema_corrects_dialect(load, text, fields, expected):
    load({"g.csv": "1,2\n2,3\n"}, "g.csv")
    schema = infer_schema("g.csv")
    vars(schema.tables["g"]).update(fields)
    schema.write("g.toml")
    ids = load({"g.csv": text}, "g.csv", schema="g.toml").graph.ids
    assert sorted(ids) == expected.split("|")


def test_dialect_is_recorded_with_reasons_and_inferred_if_omitted(load):
    load({"g.csv": "My export\n\nfrom;to\na;b\n"}, "g.csv")
    infer_schema("g.csv").write("g.toml")
    text = Path("g.toml").read_text()
    assert all(line in text for line in ('separator = ";" # ', "title_rows = 2 # "))
    Path("g.toml").write_text(re.sub(r"(?m)^(separator|title_rows|header) .*", "", text))
    assert load({"g.csv": "from\tto\nc\td\n"}, "g.csv", schema="g.toml").graph.ids[0] == "c"


@pytest.mark.parametrize("separator", ["", "::", "\n", '"', "¦"])
def test_invalid_separator_raises(load, separator):
    load({"g.csv": "1,2\n2,3\n"}, "g.csv")
    schema = infer_schema("g.csv")
    schema.tables["g"].separator = separator
    with pytest.raises(InputError, match="separator"):
        load_graph("g.csv", schema=schema)


def test_schema_corrects_matrix_ids(load):
    assert load({"g.csv": "0,1,1,0\n1,0,0,1\n1,0,0,1\n0,1,1,0\n"}, "g.csv").graph.num_nodes == 4
    schema = infer_schema("g.csv")
    assert schema.tables["g"].matrix_ids == "none"
    schema.tables["g"].matrix_ids = "both"
    assert load_graph("g.csv", schema=schema).ids.tolist() == ["0", "1"]


@pytest.mark.parametrize(("name", "role"), [("readme", "unused"), ("my_labels", "labels")])
def test_schema_lists_skipped_files_and_can_use_them(load, name, role):
    files = {"edges.csv": "from,to\na,b\n", f"{name}.csv": "node,label\nb,a\nc,a\n"}
    assert load(files, labelling=True).graph.num_nodes == 2
    schema = infer_schema(".", unknown_ids="drop")
    table = schema.tables[name]
    assert (table.role, bool(table.reasons["role"])) == (role, True)
    table.role, table.endpoints = "edges", ["node", "label"]
    assert load_graph(".", schema=schema).ids.tolist() == ["a", "b", "c"]


def test_schema_corrects_id_attribute_of_gml(load):
    text = 'graph [ node [ id 0 label "a" ] node [ id 1 label "b" ] edge [ source 0 target 1 ] ]'
    assert load({"g.gml": text}, "g.gml").graph.ids.tolist() == ["a", "b"]
    schema = infer_schema("g.gml")
    schema.tables["nodes"].primary_key = "~id"
    assert load_graph("g.gml", schema=schema).ids.tolist() == ["0", "1"]


def test_unused_columns_are_summarized_by_table(load):
    orders = "id,person_id,a,b,c,d,e\n7,1,x,y,z,u,k\n8,2,x,y,z,v,m\n"
    result = load(SHOP | {"orders.csv": orders}, **OPTIONS)
    assert result.summarize_unused().startswith(
        "Not used: people (born); orders (a, b, c and 2 more)."
    )


def test_schema_keeps_label_files_and_outputs_out_of_the_graph(load):
    files = {"edges.txt": "# from to\na b\nb c\n", "mine.csv": "node,label\nc,x\n"}
    load(files)
    infer_schema(".").write(".schema.toml")
    result = load({"out.csv": "node,label,confidence\na,x,1\n"}, schema=".schema.toml")
    assert (result.graph.labels.tolist(), result.summarize_unused()) == ([-1, -1, 0], "")
    Path("mine.csv").unlink()
    assert load_graph(".", schema=".schema.toml").labels is None
