"""An audit as one HTML file, which loads nothing and runs no script.

It is built as a tree, so that every name stays text.
"""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import numpy as np

from edgecount import __version__, web
from edgecount.analytics.arrays import Floats
from edgecount.analytics.geometry import LineGeometry
from edgecount.live.audit.findings import Mark, Passage
from edgecount.live.audit.pictures import CLOSE_UP
from edgecount.live.audit.run import Audit, as_time
from edgecount.live.audit.totals import LineTotals
from edgecount.text import printable

_STYLES = (Path(web.__file__).parent / "shared" / "base.css", Path(__file__).with_name("style.css"))
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# As a share of the frame's longer side.
_ARROW = 0.05


def as_html(audit: Audit) -> str:
    title = f"Audit of {audit.camera.name}"
    style = Element("style")
    style.text = "".join(path.read_text("utf-8") for path in _STYLES)
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("title", title),
        style,
    )
    names = [line.name for line in audit.camera.lines]
    body = _tag(
        "body",
        _tag("header", _tag("h1", title), _tag("p", _facts(audit), class_="quiet")),
        _tag(
            "div",
            _tag("div", *_results(audit), *_marks(audit), class_="results"),
            _view(audit),
            class_="overview",
        ),
        *(_crossings(audit, number, name) for number, name in enumerate(names)),
    )
    return "<!doctype html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", "html")


def as_percent(share: float | None) -> str:
    """Rounded down, so that 100% means exact."""
    return "-" if share is None else f"{math.floor(100 * share + 1e-9)}%"


def _tag(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """In an attribute's name, _ stands for -, and is dropped from the end."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    element = Element(name, {key: printable(str(value)) for key, value in named.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def _facts(audit: Audit) -> str:
    findings = audit.findings
    reading = audit.reading
    frames = findings.frames + findings.uncounted_frames
    rate = f", at {(frames - 1) / findings.position:.1f} a second" if findings.position else ""
    return (
        f"{Path(audit.camera.source).name}, {as_time(findings.position)} long. "
        f"{findings.frames:,} of {frames:,} frames were counted{rate}, with model {reading.model} "
        f"on {reading.backend} in {reading.precision}, by edgecount {__version__}."
    )


def _results(audit: Audit) -> Iterator[Element]:
    for line in audit.camera.lines:
        yield _tag("section", _tag("h2", line.name), *_result(audit, line.name), class_="result")
    if len(audit.tallies) > 1:
        together = as_percent(audit.accuracy())
        yield _tag("p", f"Over all lines that have a tally, the accuracy is {together}.")
    if audit.tallies:
        method = (
            "The accuracy is 100%, less the totals' errors as a share of the tallied crossings. "
            "A missed crossing and a false one cancel out, so look at the pictures too."
        )
    else:
        example = f"--truth {audit.camera.lines[0].name}=10/13"
        method = f"For the accuracy, tally who goes in and out, and give that as in {example}."
    yield _tag("p", method, class_="quiet")


def _result(audit: Audit, line: str) -> Iterator[Element]:
    findings = audit.findings
    counted = findings.totals(line)
    tally = audit.tallies.get(line)
    figures = [
        _figure("In", counted.entered, _against(counted.entered, tally.entered) if tally else ""),
        _figure("Out", counted.left, _against(counted.left, tally.left) if tally else ""),
    ]
    if tally:
        note = "no crossing was tallied" if tally == LineTotals(0, 0) else ""
        figures.append(_figure("Accuracy", as_percent(audit.accuracy(line)), note))
    yield _tag("div", *figures, class_="headlines")
    if findings.marks:
        yield _tag("p", "These totals are marked as incomplete.", class_="doubt")
    if len(findings.last_counted) > 1:
        shares = (f"{name}: {findings.totals(line, name)}." for name in findings.last_counted)
        yield _tag("p", " ".join(shares), class_="quiet")
    if advice := audit.advice(line):
        yield _tag("ul", *(_tag("li", words) for words in advice), class_="advice")


def _figure(title: str, value: object, note: str) -> Element:
    return _tag("div", _tag("h3", title), _tag("strong", str(value)), _tag("p", note))


def _against(counted: int, tallied: int) -> str:
    if counted == tallied:
        return "as tallied"
    side = "over" if counted > tallied else "under"
    return f"{abs(counted - tallied)} {side} the tally of {tallied}"


def _marks(audit: Audit) -> Iterator[Element]:
    def item(mark: Mark) -> Element:
        when = "" if mark.position is None else f"First at {as_time(mark.position)}: "
        picture = audit.pictures.get(mark)
        shown = [_tag("img", src=picture, alt="The frame at that time")] if picture else []
        return _tag("li", *shown, _tag("p", f"{when}{mark}."))

    marks = audit.findings.marks
    listed = _tag("ul", *map(item, marks)) if marks else _tag("p", "None.", class_="quiet")
    yield _tag("section", _tag("h2", "Marks"), listed, class_="marks")


def _view(audit: Audit) -> Element:
    size = audit.frame_size
    camera = audit.camera
    traffic = audit.findings.traffic
    geometry = LineGeometry(camera.lines, size)

    def path(places: Floats, kind: str, closing: str = "") -> Element:
        steps = "L".join(f"{x:.0f} {y:.0f}" for x, y in places)
        return _tag("path", d=f"M{steps}{closing}", class_=kind)

    shapes = [path(np.array(mask.polygon) * size, "mask", "Z") for mask in camera.masks]
    shapes += [path(places * size, "track") for places in traffic.paths]
    labels = []
    for line, inward, forward in zip(camera.lines, geometry.inward, geometry.forward, strict=True):
        ends = np.array(line.points) * size
        middle = ends.mean(axis=0)
        steps = np.array([(0, 0), (1, 0), (0.6, 0.3), (1, 0), (0.6, -0.3)]) * _ARROW * max(size)
        shapes += [path(ends, "line"), path(middle + steps @ np.array([inward, forward]), "line")]
        x, y = np.average(line.points, axis=0, weights=(0.85, 0.15))
        place = f"left: {np.clip(x, 0.08, 0.92):.1%}; top: {np.clip(y, 0.05, 0.95):.1%}"
        labels.append(_tag("span", line.name, style=place))
    picture = _tag(
        "div",
        *([_tag("img", src=audit.view, alt="The first counted frame")] if audit.view else []),
        _tag("svg", *shapes, viewBox=f"0 0 {size[0]} {size[1]}"),
        *labels,
        class_="picture",
        style=f"--shape: {size[0] / size[1]:.4f}",
    )
    which = "all" if len(traffic.paths) == traffic.moving else f"{len(traffic.paths)} of the"
    caption = f"The paths of {which} {traffic.moving:,} moving tracks. A line's arrow points in."
    return _tag("figure", picture, _tag("figcaption", caption, class_="quiet"), class_="view")


def _crossings(audit: Audit, number: int, line: str) -> Element:
    passages = [each for each in audit.findings.passages if each.crossing.line == line]
    passages.sort(key=lambda passage: passage.position)
    so_far: Counter[str] = Counter()
    items = []
    for passage in passages:
        so_far[passage.crossing.direction] += 1
        items.append(_crossing(audit, passage, so_far[passage.crossing.direction]))
    choices = [
        _tag("label", _tag("input", type="radio", name=number, value=value, **state), f" {value}")
        for value, state in (("all", {"checked": ""}), ("in", {}), ("out", {}))
    ]
    return _tag(
        "section",
        _tag("div", _tag("h2", f"Crossings of {line}"), _tag("p", *choices), class_="row"),
        *(_tag("p", note, class_="quiet") for note in _omissions(audit, line, passages)),
        _tag("ol", *items),
        class_="crossings",
    )


def _crossing(audit: Audit, passage: Passage, number: int) -> Element:
    direction = passage.crossing.direction
    kind = f" {passage.class_name}" if len(audit.findings.last_counted) > 1 else ""
    parts = [_tag("time", as_time(passage.position)), _tag("b", f"{direction} #{number}{kind}")]
    if picture := audit.pictures.get(passage):
        width, height = CLOSE_UP
        parts.insert(0, _tag("img", src=picture, alt="The crossing", width=width, height=height))
    return _tag("li", *parts, class_=direction)


def _omissions(audit: Audit, line: str, listed: list[Passage]) -> Iterator[str]:
    totals = audit.findings.totals(line)
    crossings = totals.entered + totals.left
    pictured = sum(passage in audit.pictures for passage in listed)
    if not crossings:
        yield "None."
    if len(listed) < crossings:
        yield (
            f"Only the first {len(listed):,} of {crossings:,} are listed. For all of them, "
            "audit the recording in shorter parts."
        )
    if pictured < len(listed):
        yield f"{pictured:,} of these {len(listed):,} have a picture, to keep this file small."
