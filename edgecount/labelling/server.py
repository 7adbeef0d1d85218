"""What each address of the labelling page answers."""

import io
from pathlib import Path

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecount.labelling.folder import ChangedMeanwhileError, LabelFolder, Mark
from edgecount.labelling.suggester import Suggester
from edgecount.labels.fingerprints import fingerprint
from edgecount.runtime.bundle import short_digest
from edgecount.runtime.drawing import CLASS_COLOURS
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.images import read_picture, upright_size
from edgecount.text import printable
from edgecount.web.access import guarded_app
from edgecount.web.responses import json_response
from edgecount.web.server import Capacity
from edgecount.web.settings import WebSettings

CAPACITY = Capacity(body_bytes=8 << 20)
_PAGE = Path(__file__).parent / "page"
_LARGEST_PICTURE = (8192, 8192)
_STATUSES = {
    ChangedMeanwhileError: 409,
    EdgecountError: 422,
    OSError: 422,
    msgspec.MsgspecError: 422,
}


class _Accepted(msgspec.Struct, forbid_unknown_fields=True):
    marks: list[Mark]
    version: str | None


def make_app(settings: WebSettings, folder: LabelFolder, suggester: Suggester) -> ASGIApp:
    # Not by number: a tab that is left open must not save onto another folder's pictures.
    by_key = {short_digest(printable(str(path.resolve()))): path for path in folder.pictures}
    classes = dict.fromkeys(suggester.classes)

    def picture(request: Request) -> Path:
        path = by_key.get(request.path_params["key"])
        if path is None:
            raise HTTPException(404)
        return path

    def contents(_: Request) -> Response:
        pictures = [
            {
                "key": key,
                "name": printable(path.relative_to(folder.root).as_posix()),
                "accepted": folder.is_accepted(path),
            }
            for key, path in by_key.items()
        ]
        return json_response(
            {"pictures": pictures, "classes": list(classes), "colours": CLASS_COLOURS}
        )

    def upright(request: Request) -> Response:
        """As it is counted, whatever a browser would make of the file."""
        image = read_picture(picture(request))
        image.thumbnail(_LARGEST_PICTURE)
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=92, subsampling=0)
        return Response(encoded.getvalue(), media_type="image/jpeg")

    def labels(request: Request) -> Response:
        path = picture(request)
        saved = folder.saved(path)
        origin, marks = ("accepted", saved.marks) if saved else unsaved_marks(path)
        return json_response(
            {
                "origin": origin,
                "marks": msgspec.to_builtins(marks),
                "version": saved.version if saved else None,
                "contents": fingerprint(path).hex(),
                "size": upright_size(path),
            }
        )

    def unsaved_marks(path: Path) -> tuple[str, list[Mark]]:
        elsewhere = folder.labelled_elsewhere(path)
        if elsewhere is not None:
            return "imported", elsewhere
        return "suggested", suggester.marks(path)

    def accept(request: Request) -> Response:
        accepted = msgspec.json.decode(request.state.body, type=_Accepted)
        for mark in accepted.marks:
            mark.name = suggester.usual_name(mark.name)
        folder.accept(picture(request), accepted.marks, accepted.version)
        classes.update(dict.fromkeys(mark.name for mark in accepted.marks))
        return labels(request)

    routes = [
        Route("/folder", contents),
        Route("/pictures/{key}.jpg", upright),
        Route("/labels/{key}", labels),
        Route("/labels/{key}", accept, methods=["PUT"]),
    ]
    return guarded_app(settings, _PAGE, routes, _STATUSES)
