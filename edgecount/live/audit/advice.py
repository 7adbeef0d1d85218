"""What to change about a line, going by the tracks that were seen."""

import math
from collections.abc import Iterator

from edgecount.analytics.geometry import LineGeometry
from edgecount.analytics.lines import lacks_room
from edgecount.live.audit.traffic import Traffic

# Fewer tracks than this show no pattern.
_LEAST_TRACKS = 3
_FEW_REACH = 0.25
_MANY_FAIL = 0.25


def advice_for(line: str, traffic: Traffic, geometry: LineGeometry) -> Iterator[str]:
    own = traffic.at[line]
    if lacks_room(geometry, line, traffic.usual_size or math.inf):
        yield (
            "It is near the picture's edge, so things are hardly seen on one side of it. "
            "Move it inwards, or turn the camera."
        )
    if not traffic.moving:
        yield (
            "Nothing was followed moving. If things do move in this recording, the model does not "
            "find them: teach it this view with 'edgecount label'."
        )
    elif own.reaching < _FEW_REACH * traffic.moving:
        yield (
            f"Few tracks reach it: {own.reaching} of the {traffic.moving} that move. If more than "
            "that passed it, move it to where the paths in the picture are unbroken. "
            "People are followed by their heads, so it must lie where those pass, not the feet."
        )
    if own.broken >= max(_LEAST_TRACKS, _MANY_FAIL * own.reaching):
        yield (
            f"{own.broken} of the {own.reaching} tracks that reach it begin or end there without "
            "crossing. Move it to where things are in plain view on both sides."
        )
    if own.passing_by >= max(_LEAST_TRACKS, _MANY_FAIL * own.reaching):
        yield (
            f"{own.passing_by} tracks pass just beyond its ends. "
            "If they are to be counted, make it longer."
        )
