"""`serve`'s description in OpenAPI 3.1."""

from typing import Any

from edgecount import __version__
from edgecount.service.admission import MOST_BYTES, MOST_PIXELS

_TEXT, _NUMBER, _WHOLE, _TRUTH = ({"type": t} for t in ("string", "number", "integer", "boolean"))
_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    400: "No picture, or an unknown parameter, class or bundle.",
    413: f"Past {MOST_BYTES:,} bytes or {MOST_PIXELS:,} pixels, or too long and narrow.",
    415: "Not a picture, or a damaged one.",
    500: "The engine failed.",
    503: "The queue or the memory is full. Try again after `Retry-After` seconds.",
}


def description(bundles: list[str], needs_token: bool) -> dict[str, Any]:
    point = _list(_NUMBER) | {"minItems": 3, "maxItems": 3, "description": "x, y and score"}
    result = _object(
        {"source": _TEXT, "class": _TEXT, "count": _NUMBER, "may_be_low": _TRUTH}
        | {"doubt": {"type": ["string", "null"], "description": "Why the count may be wrong."}}
        | {"width": _WHOLE, "height": _WHOLE, "backend": _TEXT, "precision": _TEXT},
        points=_list(point)
        | {"description": "In pixels of the upright picture; not from VLCounter."},
        sizes=_list(_NUMBER) | {"description": "If a student has learnt them, in pixels."},
    )
    counted = _object(
        {"results": _list(result), "model": _TEXT},
        drawing=_TEXT | {"description": "With `draw`: a JPEG, as a data: URL."},
    )
    parameters = {
        "class": ("Default: all of the bundle's.", _list(_TEXT)),
        "bundle": ("Default: the first.", _TEXT | {"enum": bundles}),
        "draw": ("Add a drawing of what was found.", _TRUTH),
    }
    bodies = {"image/*": _FILE, "multipart/form-data": _object({"picture": _FILE})}
    count = {
        "operationId": "count",
        "summary": "Count in one picture.",
        "parameters": [
            {"name": name, "in": "query", "description": meaning, "schema": schema}
            for name, (meaning, schema) in parameters.items()
        ],
        "requestBody": {"required": True, "content": {k: {"schema": s} for k, s in bodies.items()}},
        "responses": {"200": _json("One result for each class.", counted)}
        | {str(code): _json(why, _object({"error": _TEXT})) for code, why in _REFUSALS.items()},
    }
    listed = _object(
        {"bundles": _list(_object({"name": _TEXT, "classes": _list(_TEXT), "model": _TEXT}))}
    )
    health = _object({"counting": _TRUTH, "queue": _WHOLE})
    states = {
        "200": _json("It counts.", health),
        "503": _json("Its engine has failed or hangs.", health),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "edgecount", "version": __version__},
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
        "paths": {
            "/count": {"post": count},
            "/bundles": {
                "get": {"responses": {"200": _json("The bundles and their classes.", listed)}}
            },
            "/health": {"get": {"security": [], "responses": states}},
            "/metrics": {"get": {"responses": {"200": {"description": "For Prometheus."}}}},
        },
    }


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _object(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": required | optional}


def _json(meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}
