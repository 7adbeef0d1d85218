"""The errors that edgecount raises on purpose. Each message is one line that names its cause."""


class EdgecountError(Exception):
    """Base of all errors below."""


class UsageError(EdgecountError, ValueError):
    """A setting that makes no sense, alone or for this model."""


class PictureError(EdgecountError, ValueError):
    """A picture that cannot be read or is past a limit."""


class UndecodableError(PictureError):
    """A picture that is cut short, damaged, or in no known format."""


class UnknownClassError(EdgecountError, LookupError):
    """A class that the bundle does not hold."""


class BundleError(EdgecountError):
    """A bundle that is missing, damaged or cannot be written."""


class CheckpointError(EdgecountError):
    """A checkpoint that is missing, damaged or of another model."""


class DataError(EdgecountError):
    """Labelled data that cannot be read."""


class TrainingError(EdgecountError):
    """A training run that cannot start or go on."""


class SiteError(EdgecountError):
    """A site's settings that cannot be read or used."""


class SourceError(EdgecountError):
    """A camera or a video that gives no frames."""


class BackendError(EdgecountError, RuntimeError):
    """A backend that is absent or failed."""


class UnavailableError(BackendError):
    """A backend whose library or hardware is not there."""


class NonFiniteError(BackendError):
    """A graph gave NaN or infinity, which is never turned into a count."""


class OutOfMemoryError(BackendError, MemoryError):
    """A run on the CPU that got no memory. The next one may."""


class BuildError(BackendError):
    """TensorRT could not compile a graph."""


class ParityError(EdgecountError):
    """A graph or an engine whose outputs differ from PyTorch's."""


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits into one of ours."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
