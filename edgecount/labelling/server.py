"""What each address of the labelling page answers."""

import io
from pathlib import Path
from typing import Any

import msgspec
from flask import Flask, Response, abort, jsonify, request

from edgecount.labelling.folder import ChangedMeanwhileError, LabelFolder, Mark
from edgecount.labelling.suggester import Suggester
from edgecount.labels.fingerprints import fingerprint
from edgecount.runtime.bundle import short_digest
from edgecount.runtime.drawing import CLASS_COLOURS
from edgecount.runtime.errors import EdgecountError
from edgecount.runtime.images import read_picture, upright_size
from edgecount.text import printable
from edgecount.web.access import guarded_app
from edgecount.web.connections import Capacity
from edgecount.web.settings import WebSettings

CAPACITY = Capacity(body_bytes=8 << 20)
_LARGEST_PICTURE = (8192, 8192)


class _Accepted(msgspec.Struct, forbid_unknown_fields=True):
    marks: list[Mark]
    version: str | None


def make_app(settings: WebSettings, folder: LabelFolder, suggester: Suggester) -> Flask:
    app = guarded_app(__name__, settings)
    # Not by number: a tab that is left open must not save onto another folder's pictures.
    by_key = {short_digest(printable(str(path.resolve()))): path for path in folder.pictures}
    classes = dict.fromkeys(suggester.classes)

    def picture(key: str) -> Path:
        return by_key.get(key) or abort(404)

    @app.errorhandler(EdgecountError)
    @app.errorhandler(OSError)
    @app.errorhandler(msgspec.MsgspecError)
    def explain(error: Exception) -> tuple[Response, int]:
        status = 409 if isinstance(error, ChangedMeanwhileError) else 422
        return jsonify(error=printable(str(error))), status

    @app.get("/folder")
    def contents() -> Response:
        pictures = [
            {
                "key": key,
                "name": printable(path.relative_to(folder.root).as_posix()),
                "accepted": folder.is_accepted(path),
            }
            for key, path in by_key.items()
        ]
        return jsonify(pictures=pictures, classes=list(classes), colours=CLASS_COLOURS)

    @app.get("/pictures/<key>.jpg")
    def upright(key: str) -> Response:
        """As it is counted, whatever a browser would make of the file."""
        image, encoded = read_picture(picture(key)), io.BytesIO()
        image.thumbnail(_LARGEST_PICTURE)
        image.save(encoded, "JPEG", quality=92, subsampling=0)
        return Response(encoded.getvalue(), mimetype="image/jpeg")

    @app.get("/labels/<key>")
    def labels(key: str) -> Response:
        path = picture(key)
        if saved := folder.saved(path):
            origin, marks = "accepted", saved.marks
        elif (elsewhere := folder.labelled_elsewhere(path)) is not None:
            origin, marks = "imported", elsewhere
        else:
            origin, marks = "suggested", suggester.marks(path)
        answer: dict[str, Any] = {"origin": origin, "marks": msgspec.to_builtins(marks)}
        version, contents = saved.version if saved else None, fingerprint(path).hex()
        return jsonify(**answer, version=version, contents=contents, size=upright_size(path))

    @app.put("/labels/<key>")
    def accept(key: str) -> Response:
        accepted = msgspec.json.decode(request.get_data(), type=_Accepted)
        for mark in accepted.marks:
            mark.name = suggester.usual_name(mark.name)
        folder.accept(picture(key), accepted.marks, accepted.version)
        classes.update(dict.fromkeys(mark.name for mark in accepted.marks))
        return labels(key)

    return app
