import typer

from edgecount.cli.terminal import print_table, say
from edgecount.runtime.diagnosis import diagnose


def doctor() -> None:
    """Report what is installed, what will be used, and how to mend the rest."""
    diagnosis = diagnose()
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
    if diagnosis.problems:
        raise typer.Exit(1)
