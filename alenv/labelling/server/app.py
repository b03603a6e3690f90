"""The HTTP routes. They validate requests and leave the work to the service."""

from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field

from alenv.labelling.annotators import validate_annotator
from alenv.labelling.server.cards import Json
from alenv.labelling.server.node_table import BulkAction, NodeTable, TableQuery
from alenv.labelling.server.service import LabellingService
from alenv.labelling.server.statistics import count_labels, summarize_annotators
from alenv.labelling.snapshot import LabelSnapshot
from alenv.utils.errors import InputError

SCRIPT_NAMES = (
    *("dom", "client", "keyboard", "picker", "label_types", "card"),
    *("label", "table", "classes", "progress", "main"),
)


class ChangeRequest(BaseModel):
    """The body of a request that changes something. `name` is the annotator's."""

    name: str

    @property
    def annotator(self) -> str:
        return validate_annotator(self.name)


class NodeRequest(ChangeRequest):
    node: str


class AnswerRequest(NodeRequest):
    """The arguments of `LabellingService.record_answer`."""

    label: list[str]
    may_create: bool = True
    settles: bool = False
    corrects: bool = False
    group_index: int | None = None


class BulkRequest(ChangeRequest):
    """The arguments of `NodeTable.apply_bulk_action`."""

    action: BulkAction
    result_id: str
    nodes: list[str] | None
    label: list[str] = []
    may_create: bool = True


class HistoryRequest(ChangeRequest):
    change_id: int


class RenameRequest(ChangeRequest):
    old_name: str
    new_name: str


class GuidelinesRequest(ChangeRequest):
    text: str = Field(max_length=10_000)
    class_name: str | None = None


def _get_annotator(name: str) -> str:
    return validate_annotator(name)


Annotator = Annotated[str, Depends(_get_annotator)]


def create_app(service: LabellingService) -> FastAPI:
    """Return the application for a service. It checks no token: wrap it in a `RequestGuard`."""
    options: dict[str, Any] = {"telemetry": dict.fromkeys(("tracing", "metrics", "logs"), False)}
    app = FastAPI(openapi_url=None, redirect_slashes=False, **options)
    for error_type in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(error_type, _convert_error)
    html, policy = _build_page()

    @app.get("/")
    def get_page() -> Response:
        return HTMLResponse(html, headers={"content-security-policy": policy})

    _add_labelling_routes(app, service)
    _add_report_routes(app, service)
    return app


def _respond(service: LabellingService, annotator: str, content: Json) -> Response:
    return JSONResponse(content | {"status": service.get_status(annotator)})


def _add_labelling_routes(app: FastAPI, service: LabellingService) -> None:
    table = NodeTable(service)

    def respond_with_question(annotator: str, content: Json) -> Response:
        return _respond(service, annotator, content | service.get_question(annotator))

    @app.get("/api/status")
    def get_status(annotator: Annotator) -> Response:
        return _respond(service, annotator, {})

    @app.get("/api/question")
    def get_question(annotator: Annotator) -> Response:
        return respond_with_question(annotator, {})

    @app.get("/api/node")
    def get_card(annotator: Annotator, node: str) -> Response:
        return _respond(service, annotator, {"card": service.get_card(node)})

    @app.get("/api/explanation")
    def get_explanation(annotator: Annotator, node: str) -> Response:
        return JSONResponse(service.get_explanation(annotator, node))

    @app.get("/api/nodes")
    def query_nodes(annotator: Annotator, query: Annotated[TableQuery, Query()]) -> Response:
        return _respond(service, annotator, table.query_rows(query))

    @app.post("/api/answer")
    def record_answer(body: AnswerRequest) -> Response:
        options = body.model_dump(exclude={"name", "node", "label"})
        content = service.record_answer(body.annotator, body.node, body.label, **options)
        if body.settles or body.corrects:
            return _respond(service, body.annotator, content)
        return respond_with_question(body.annotator, content)

    @app.post("/api/skip")
    def skip_node(body: NodeRequest) -> Response:
        return respond_with_question(body.annotator, service.skip_node(body.annotator, body.node))

    @app.post("/api/history/{direction}")
    def step_history(direction: Literal["undo", "redo"], body: HistoryRequest) -> Response:
        content = service.step_history(body.annotator, direction, body.change_id)
        return respond_with_question(body.annotator, content)

    @app.post("/api/revert")
    def revert_notice(body: HistoryRequest) -> Response:
        content = service.revert_notice(body.annotator, body.change_id)
        return _respond(service, body.annotator, content)

    @app.post("/api/bulk")
    def apply_bulk_action(body: BulkRequest) -> Response:
        content = table.apply_bulk_action(
            body.annotator, body.action, body.result_id, body.nodes, body.label, body.may_create
        )
        return _respond(service, body.annotator, content)

    @app.post("/api/rename-class")
    def rename_class(body: RenameRequest) -> Response:
        content = service.rename_class(body.annotator, body.old_name, body.new_name)
        return _respond(service, body.annotator, content)

    @app.post("/api/guidelines")
    def update_guidelines(body: GuidelinesRequest) -> Response:
        annotator = body.annotator
        return _respond(service, annotator, service.update_guidelines(body.text, body.class_name))


def _add_report_routes(app: FastAPI, service: LabellingService) -> None:
    reports = service.reports

    def get_labels() -> tuple[LabelSnapshot, str]:
        with service.lock_session() as session:
            return session.labels, service.version

    def respond_with_report(compute: Callable[[LabelSnapshot], Json]) -> Response:
        if (report := reports.get_report(compute, *get_labels())) is None:
            return JSONResponse({"is_pending": True})
        return JSONResponse(report.get_value() | {"version": report.version})

    @app.get("/api/progress")
    def get_progress(annotator: Annotator) -> Response:
        labels, version = get_labels()
        label_counts = count_labels(labels, service.session.label_format)
        content = summarize_annotators(labels) | {"label_counts": label_counts, "version": version}
        return _respond(service, annotator, content)

    @app.get("/api/estimate")
    def get_estimate() -> Response:
        return respond_with_report(reports.compute_estimate)

    @app.get("/api/curve")
    def get_curve() -> Response:
        return respond_with_report(reports.compute_curve)

    @app.get("/api/map")
    def get_map() -> Response:
        return respond_with_report(reports.compute_map)

    @app.get("/api/review")
    def get_review_case(annotator: Annotator, node: str = "") -> Response:
        return _respond(service, annotator, service.get_review_case(node))

    @app.get("/api/predictions.csv")
    def export_predictions(probabilities: bool = False) -> Response:
        text = reports.export_predictions(get_labels()[0], probabilities)
        return Response(text, headers={"content-disposition": "attachment"}, media_type="text/csv")


def _convert_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"error": "The request has a missing or invalid field."}, 422)
    return JSONResponse({"error": str(error)}, 400 if isinstance(error, InputError) else 503)


def _build_page() -> tuple[str, str]:
    """Return the page and its content security policy.

    The page is one document, so that no file has to be served without the token.
    """

    def read_file(name: str) -> str:
        return (files(__package__) / "page" / name).read_text(encoding="utf-8")

    html, policy = read_file("index.html"), ["connect-src 'self'", "img-src data:"]
    script = "\n".join(read_file(f"{name}.js") for name in SCRIPT_NAMES)
    for tag, text in {"style": read_file("style.css"), "script": script}.items():
        html = html.replace(f"</{tag}>", f"{text}</{tag}>")
        policy.append(f"{tag}-src 'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'")
    disabled = ("default-src", "base-uri", "form-action", "frame-ancestors")
    return html, "; ".join([*policy, *(f"{name} 'none'" for name in disabled)])
