"""What each address of the labelling page answers."""

import io
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecount.labelling.classes import Classes
from edgecount.labelling.folder import LabelFolder
from edgecount.labelling.marks import ClassName, Mark, are_same
from edgecount.labelling.picture import ChangedMeanwhileError, LabelledPicture, State
from edgecount.labelling.suggester import Suggester
from edgecount.labels.fingerprints import fingerprint
from edgecount.runtime.bundle import short_digest
from edgecount.runtime.drawing import CLASS_COLOURS
from edgecount.runtime.errors import DataError, EdgecountError, PictureError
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


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    marks: list[Mark]
    version: str | None
    action: Literal["accept", "draft", "take back", "leave out"] = "accept"


class _ClassChange(msgspec.Struct, forbid_unknown_fields=True):
    """Without `old` a class is added, and without `new` deleted."""

    old: ClassName | None = None
    new: ClassName | None = None


def make_app(settings: WebSettings, folder: LabelFolder, suggester: Suggester) -> ASGIApp:
    answers = _Answers(folder, suggester)
    routes = [
        Route("/folder", answers.contents),
        Route("/pictures/{key}.jpg", answers.upright),
        Route("/labels/{key}", answers.labels),
        Route("/labels/{key}", answers.change_labels, methods=["PUT"]),
        Route("/classes", answers.change_class, methods=["PUT"]),
    ]
    return guarded_app(settings, _PAGE, routes, _STATUSES)


class _Answers:
    def __init__(self, folder: LabelFolder, suggester: Suggester) -> None:
        self._folder = folder
        self._suggester = suggester
        self._classes = Classes(folder, suggester)
        # Not by number: a tab that is left open must not save onto another folder's pictures.
        self._pictures = {
            short_digest(printable(str(picture.path.resolve()))): picture
            for picture in folder.pictures
        }

    def contents(self, _: Request) -> Response:
        pictures = [
            {
                "key": key,
                "name": printable(picture.path.relative_to(self._folder.root).as_posix()),
                "state": picture.state,
            }
            for key, picture in self._pictures.items()
        ]
        return json_response(
            {"pictures": pictures, "classes": self._classes.names(), "colours": CLASS_COLOURS}
        )

    def upright(self, request: Request) -> Response:
        """As it is counted, whatever a browser would make of the file."""
        image = read_picture(self._picture(request).path)
        image.thumbnail(_LARGEST_PICTURE)
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=92, subsampling=0)
        return Response(encoded.getvalue(), media_type="image/jpeg")

    def labels(self, request: Request) -> Response:
        picture = self._picture(request)
        # First, so that what another process saves meanwhile is not taken as seen.
        answer: dict[str, Any] = {"version": picture.version}
        answer["contents"] = fingerprint(picture.path).hex()
        answer["state"] = picture.state
        draft = picture.draft()
        if draft:
            answer["draft" if draft.basis == picture.basis else "outdated"] = draft.marks
        try:
            answer["origin"], answer["marks"] = self._starting_marks(picture)
            answer["size"] = upright_size(picture.path)
            picture.check_size()
        except (PictureError, DataError) as error:
            # Such a picture can still be left out.
            answer["marks"] = picture.accepted() or []
            answer["problem"] = printable(str(error))
        return json_response(msgspec.to_builtins(answer))

    def change_labels(self, request: Request) -> Response:
        picture = self._picture(request)
        change = msgspec.json.decode(request.state.body, type=_Change)
        names = self._classes.usual_names(dict.fromkeys(mark.name for mark in change.marks))
        marks = [replace(mark, name=names[mark.name]) for mark in change.marks]
        if change.action == "accept":
            version = picture.accept(marks, change.version)
        elif change.action == "take back":
            version = picture.take_back(marks, change.version)
        elif change.action == "leave out":
            version = picture.leave_out(marks, change.version)
        elif self._is_as_at_first(picture, marks):
            version = picture.drop_draft(change.version)
        else:
            version = picture.keep_draft(marks, change.version)
        self._classes.add(dict.fromkeys(names.values()))
        return json_response({"version": version, "state": picture.state})

    def change_class(self, request: Request) -> Response:
        change = msgspec.json.decode(request.state.body, type=_ClassChange)
        new = change.new
        if new is not None:
            new = self._classes.usual_names([new], without=change.old)[new]
        if change.old is not None:
            self._classes.rename(change.old, new)
        elif new is not None:
            self._classes.add([new])
        return json_response({"name": new})

    def _picture(self, request: Request) -> LabelledPicture:
        picture = self._pictures.get(request.path_params["key"])
        if picture is None:
            raise HTTPException(404)
        if picture.state is State.MISSING:
            raise PictureError(f"{picture.path.name} is no longer in the folder")
        return picture

    def _starting_marks(self, picture: LabelledPicture) -> tuple[str, list[Mark]]:
        accepted = picture.accepted()
        if accepted is not None:
            return "accepted", accepted
        elsewhere = self._folder.labelled_elsewhere(picture.path)
        if elsewhere is not None:
            return "imported", self._classes.as_called_here(elsewhere)
        return "suggested", self._classes.as_called_here(self._suggester.marks(picture.path))

    def _is_as_at_first(self, picture: LabelledPicture, marks: list[Mark]) -> bool:
        """Then no draft is needed, unless it holds the rest of a file that was taken back."""
        draft = picture.draft()
        if draft and draft.fields:
            return False
        return are_same(marks, self._starting_marks(picture)[1])
