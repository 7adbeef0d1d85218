"""The screens on which the pages are tested."""

import os
from pathlib import Path

DESKTOP = {"width": 1920, "height": 1000}
PHONE = {"width": 390, "height": 760}
LANDSCAPE = {"width": 760, "height": 390}


def on_each_screen(page, sizes=(DESKTOP, PHONE)):
    """For a loop whose body is then done at each size."""
    for size in sizes:
        page.set_viewport_size(size)
        yield size


def check_fit(page, name):
    """Nothing is wider than the screen. EDGECOUNT_SCREENSHOTS may name a folder for a picture."""
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if folder := os.environ.get("EDGECOUNT_SCREENSHOTS"):
        is_whole = not page.locator("dialog").is_visible()
        page.screenshot(path=Path(folder) / f"{name}-{width}.png", full_page=is_whole)
