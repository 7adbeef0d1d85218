"""What a bundle hands on to the one that replaces it, and the account that the user gets."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from edgecount.export.options import ExportOptions
from edgecount.models.checkpoint import Checkpoint
from edgecount.runtime.bundle import Bundle, matching_class
from edgecount.runtime.errors import BundleError
from edgecount.runtime.families.base import Pipeline
from edgecount.runtime.manifest import BeforeFit, CountedClass, Manifest, TextTower


class Inheritance:
    """A fit holds only for the computation that it was made on. Class names outlast that."""

    def __init__(self, output: Path, checkpoint: Checkpoint, options: ExportOptions) -> None:
        self._output, self._checkpoint, self._options = output, checkpoint, options
        self.earlier, self._damage = _read(output)

    def pipeline(self, fresh: Pipeline) -> Pipeline:
        """With the earlier bundle's fit, if that still applies."""
        earlier = self.earlier
        if earlier is None or earlier.pipeline.protocol or self._why_no_fit(earlier):
            return fresh
        return replace(fresh, **earlier.pipeline.fitted)

    def with_count_scales(
        self, classes: list[CountedClass], pipeline: Pipeline, tower: TextTower | None
    ) -> list[CountedClass]:
        if self.earlier is None or self._why_no_scales(self.earlier, pipeline, tower):
            return classes
        scales = {
            entry.phrase: entry.count_scale
            for entry in self.earlier.classes
            if not _former_rival(entry, self.earlier, classes)
        }
        return [replace(entry, count_scale=scales.get(entry.phrase, 1.0)) for entry in classes]

    def before_fits(self, pipeline: Pipeline, tower: TextTower | None) -> list[BeforeFit]:
        """A fit that is kept can still be undone."""
        if (earlier := self.earlier) is None or self._why_no_fit(earlier):
            return []
        has_scales = not self._why_no_scales(earlier, pipeline, tower)
        return [
            BeforeFit(
                settings=before.settings,
                count_scales=before.count_scales if has_scales else {},
                fitted_on=before.fitted_on,
            )
            for before in earlier.before_fits
        ]

    def check_unchanged(self) -> None:
        """An export takes minutes, and what `calibrate` or `classes` stores meanwhile is lost."""
        if _read(self._output)[0] != self.earlier:
            raise BundleError(f"{self._output}: was changed meanwhile; repeat the command")

    def account(self, new: Manifest) -> list[str]:
        """Sentences on what `new` has kept, and what it has dropped and why."""
        if self._damage:
            return [f"Dropped any classes and fit of the earlier bundle: {self._damage}."]
        if (earlier := self.earlier) is None:
            return []
        return [
            *self._of_settings(earlier, new),
            *self._of_classes(earlier, new),
            *self._of_count_scales(earlier, new),
            *self._of_graphs(earlier),
        ]

    def _why_no_scales(
        self, earlier: Manifest, pipeline: Pipeline, tower: TextTower | None
    ) -> str | None:
        if why := self._why_no_fit(earlier):
            return why
        if tower and earlier.text_tower and tower.sha256 != earlier.text_tower.sha256:
            return "the earlier bundle had another text tower"
        if (
            len(earlier.classes) > 1
            and pipeline.classes_compete != earlier.pipeline.classes_compete
        ):
            return f"the classes {'now' if pipeline.classes_compete else 'no longer'} compete"
        return None

    def _why_no_fit(self, earlier: Manifest) -> str | None:
        if earlier.pipeline.family != self._checkpoint.family.name:
            return f"the earlier bundle was a {earlier.pipeline.family} model"
        if earlier.source.sha256 != self._checkpoint.source.sha256:
            return "the earlier bundle had other weights"
        return "--protocol fixes all settings" if self._options.protocol else None

    def _of_settings(self, earlier: Manifest, new: Manifest) -> Iterator[str]:
        old, checkpoint = earlier.pipeline, self._checkpoint
        if old.protocol:
            if old.protocol != new.pipeline.protocol:
                yield f"Dropped the protocol {old.protocol}: --protocol does not name it."
            return
        usual = checkpoint.pipeline()
        defaults = (usual if type(usual) is type(old) else type(old)()).fitted
        # A manifest does not say whether its threshold was fitted or came with the weights.
        own = ", ".join(f"{k} {value}" for k, value in old.fitted.items() if value != defaults[k])
        if own:
            why = self._why_no_fit(earlier)
            yield f"Dropped {own}: {why}." if why else f"Kept the site's fit: {own}."

    def _of_classes(self, earlier: Manifest, new: Manifest) -> Iterator[str]:
        if gone := [e for e in earlier.classes if e.embedding and not _successor(e, new)]:
            fixed = ", ".join(new.pipeline.fixed_classes)
            why = f"this model counts only {fixed}" if fixed else "no longer in --classes"
            yield f"Dropped {_listed(gone)}: {why}."
        if new.pipeline.fixed_classes:
            return
        if not self._options.classes:
            yield f"Kept {_listed(new.classes)}."
        elif added := [entry for entry in new.classes if not entry.named_at_export]:
            yield f"Kept {_listed(added)} too; 'edgecount classes --remove' takes one out."

    def _of_count_scales(self, earlier: Manifest, new: Manifest) -> Iterator[str]:
        for entry in (entry for entry in earlier.classes if entry.count_scale != 1):
            fit = f"the count scale {entry.count_scale:.3g} of '{entry.name}'"
            if (now := _successor(entry, new)) is None:
                yield f"Dropped {fit}: the class is gone."
            elif now.count_scale == entry.count_scale:
                rivals = [{each.phrase for each in side.classes} for side in (earlier, new)]
                is_stale = new.pipeline.classes_compete and rivals[0] != rivals[1]
                yield f"Kept {fit}{', though it was fitted among other classes' * is_stale}."
            else:
                why = self._why_no_scales(earlier, new.pipeline, new.text_tower)
                if not why and (rival := _former_rival(entry, earlier, new.classes)):
                    why = f"it no longer competes with '{rival}'"
                why = why or f"CLIP now reads '{now.phrase}', not '{entry.phrase}'"
                yield f"Dropped {fit}: {why}."

    def _of_graphs(self, earlier: Manifest) -> Iterator[str]:
        graphs, options = (*earlier.graphs, *earlier.unmeasured_graphs), self._options
        if options.max_drift is None and any(graph.shortcuts for graph in graphs):
            yield "Dropped the graphs that do less work: --max-drift was not given."
        if not options.approximates and any(graph.precision == "int8" for graph in graphs):
            yield "Dropped the INT8 graphs: --precision does not name int8."


def _read(folder: Path) -> tuple[Manifest | None, str | None]:
    """The manifest of the bundle there, or why that cannot be read; neither if there is none."""
    try:
        return Bundle.open(folder).manifest, None
    except BundleError as error:
        return None, str(error) if any(folder.glob("[!.]*")) else None


def _successor(entry: CountedClass, new: Manifest) -> CountedClass | None:
    same_phrase = (other for other in new.classes if other.phrase == entry.phrase)
    return next(same_phrase, None) or matching_class(new.classes, entry.name)


def _former_rival(
    entry: CountedClass, earlier: Manifest, classes: list[CountedClass]
) -> str | None:
    """A synonym that took counts from the earlier bundle's `entry`, which its fit made up for."""
    if entry.count_scale == 1:
        return None
    group = next((now.group for now in classes if now.phrase == entry.phrase), None)
    synonyms = {now.phrase for now in classes if now.group == group}
    rivals = (other for other in earlier.classes if other.group != entry.group)
    return next((rival.name for rival in rivals if rival.phrase in synonyms), None)


def _listed(classes: list[CountedClass]) -> str:
    names = ", ".join(f"'{entry.name}'" for entry in classes)
    return f"the class {names}" if len(classes) == 1 else f"the classes {names}"
