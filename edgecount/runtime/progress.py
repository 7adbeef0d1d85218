"""How long jobs report their progress without knowing about terminals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")


class Bar:
    def update(self, done: int, note: str = "") -> None:
        """Say how many steps are done."""


class Progress:
    """Shows nothing; the command line passes one that draws bars."""

    @contextmanager
    def bar(self, title: str, total: int | None = None) -> Iterator[Bar]:
        yield Bar()

    def track(self, title: str, items: Sequence[_Item]) -> Iterator[_Item]:
        with self.bar(title, len(items)) as bar:
            for done, item in enumerate(items, 1):
                yield item
                bar.update(done)


SILENT = Progress()
