"""A program that runs a GStreamer pipeline until it ends or standard input does.

gst-launch would take the pipeline from its command line, where every user can read the passwords.
This takes it from standard input, as a JSON list of words. A failure goes to standard output,
as JSON too. It imports nothing of edgecount, so as to start at once.
"""

import ctypes
import json
import os
import select
import signal
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

LIBRARY = "libgstreamer-1.0.so.0"

_STATE_NULL, _STATE_PLAYING = 1, 4
_MESSAGE_EOS, _MESSAGE_ERROR = 1, 2
_PARSE_FATAL_ERRORS = 1
_POLL_NS = 100_000_000


class _Error(ctypes.Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


class _Message(ctypes.Structure):
    """The start of a GstMessage, on a 64-bit machine."""

    _fields_ = (("mini_object", c_uint64 * 8), ("type", c_int))


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "gst_init": (None, c_void_p, c_void_p),
    "gst_parse_launchv_full": (c_void_p, c_void_p, c_void_p, c_int, c_void_p),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_bus_timed_pop_filtered": (c_void_p, c_void_p, c_uint64, c_int),
    "gst_message_parse_error": (None, c_void_p, c_void_p, c_void_p),
    "gst_error_get_message": (c_char_p, c_uint32, c_int),
}


def _run(words: list[str]) -> dict[str, Any]:
    """The failure, or nothing. `message` may quote the pipeline; `summary` is a stock phrase."""
    gst = ctypes.CDLL(LIBRARY)
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(gst, name).restype, getattr(gst, name).argtypes = result, arguments
    gst.gst_init(None, None)
    error = POINTER(_Error)()
    argv = (c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    pipeline = gst.gst_parse_launchv_full(argv, None, _PARSE_FATAL_ERRORS, byref(error))
    if error:
        return {"parse_code": error[0].code, "message": os.fsdecode(error[0].message)}
    # A CSI camera stays blocked unless it is let go in order, so every way of ending comes here.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    bus, message, is_wanted = gst.gst_element_get_bus(pipeline), None, True
    gst.gst_element_set_state(pipeline, _STATE_PLAYING)
    while is_wanted and not message:
        message = gst.gst_bus_timed_pop_filtered(bus, _POLL_NS, _MESSAGE_EOS | _MESSAGE_ERROR)
        is_wanted = not signals and not select.select([0], [], [], 0)[0]
    failure = {}
    if is_wanted and message and _Message.from_address(message).type == _MESSAGE_ERROR:
        gst.gst_message_parse_error(message, byref(error), None)
        failure["summary"] = gst.gst_error_get_message(error[0].domain, error[0].code).decode()
    # In case an element hangs, and the parent is no longer there to kill this.
    signal.alarm(5)
    gst.gst_element_set_state(pipeline, _STATE_NULL)
    return failure


if __name__ == "__main__":
    # NVIDIA's elements print to standard output.
    report = os.dup(1)
    os.dup2(2, 1)
    os.write(report, json.dumps(_run(json.loads(input()))).encode())
