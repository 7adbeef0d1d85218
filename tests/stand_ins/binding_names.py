"""Holding stand-in classes to the names that were recorded from TensorRT's real bindings."""

import enum
import inspect
import json
import types
from pathlib import Path

VERSIONS = ("10.3", "11.4")


class Bindings:
    """Builds a module that has nothing which the real one of this version lacks."""

    def __init__(self, version):
        self._record = json.loads(Path(__file__).with_name(f"tensorrt-{version}.json").read_text())
        self.module = types.ModuleType("tensorrt")
        self.module.__version__ = self._record["version"]
        for name, members in self._record["enums"].items():
            # Like pybind11's, these convert to integers but do not equal them.
            self.add(enum.Enum(name, members, type=_ConvertsToInt))

    def add(self, item):
        assert item.__name__ in self._record["module"].split(), item.__name__
        setattr(self.module, item.__name__, item)
        return item

    def add_class(self, cls):
        """Members that this version lacks are removed; methods must have its parameters."""
        real = self._record["classes"][cls.__name__]
        for name, member in list(vars(cls).items()):
            if name.startswith("_"):
                continue
            if name not in real:
                delattr(cls, name)
            elif inspect.isfunction(member):
                parameters = " ".join(list(inspect.signature(member).parameters)[1:])
                assert parameters in real[name], f"{cls.__name__}.{name}({parameters})"

        def set_attribute(self, name, value):
            if not name.startswith("_") and real.get(name) != "read-write":
                raise AttributeError(f"{cls.__name__}.{name} cannot be set")
            object.__setattr__(self, name, value)

        cls.__setattr__ = set_attribute
        return self.add(cls)


class _ConvertsToInt:
    def __int__(self):
        return self.value
