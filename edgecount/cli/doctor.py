import typer

from edgecount.cli.terminal import print_table, say
from edgecount.diagnosis import Diagnosis, diagnose


def doctor() -> None:
    """Report what is installed, what will be used, and how to mend the rest."""
    print_diagnosis(diagnosis := diagnose())
    raise typer.Exit(int(bool(diagnosis.problems)))


def print_diagnosis(diagnosis: Diagnosis) -> None:
    say(diagnosis.machine)
    print_table(("installed", "version"), diagnosis.versions.items())
    say("")
    for name, found in diagnosis.backends.items():
        say(
            f"{name}: ready on {found}"
            if isinstance(found, str)
            else f"{name}: unavailable: {found}"
        )
    for name, advice in diagnosis.commands.items():
        say(f"{name}: unavailable: {advice}" if advice else f"{name}: ready")
    say("")
    if diagnosis.chosen:
        say(f"Counting will use {diagnosis.chosen}.")
    for problem in diagnosis.problems:
        say(f"Problem: {problem}")
