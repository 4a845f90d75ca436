"""Writes the parts of the manual that come from the code. Run it as `make docs`."""

import re
from collections import Counter
from importlib import import_module
from pkgutil import walk_packages

import click

from receipt import auditors
from receipt.auditors.claims.tables import TABLES
from receipt.auditors.findings import WORST_FIRST, Rule
from receipt.cli import main
from tests.support import ROOT

GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SHARED_BY = 3  # commands, from which an option is described only once


def all_rules():
    found = set()
    for module in walk_packages(auditors.__path__, f"{auditors.__name__}."):
        found.update(value for value in vars(import_module(module.name)).values() if isinstance(value, Rule))
    return sorted(found)


def rules():
    for level in WORST_FIRST:
        yield f"\n### {level.capitalize()}\n"
        yield from (f"- `{rule.id}`: {rule.meaning}" for rule in all_rules() if rule.level == level)


def options_of(command):
    context = click.Context(command)
    records = [param.get_help_record(context) for param in command.params if isinstance(param, click.Option)]
    return [(spelling, " ".join(text.split())) for spelling, text in filter(None, records)]


def commands():
    context = click.Context(main)
    every = [main.get_command(context, name) for name in main.list_commands(context)]
    uses = Counter(option for command in every for option in options_of(command))
    yield "\n## Options that several commands share\n"
    yield from (f"- `{spelling}`: {text}" for (spelling, text), count in sorted(uses.items()) if count >= SHARED_BY)
    for command in every:
        name = command.callback.__module__.rpartition(".")[2]
        arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        options = options_of(command)
        shared = ", ".join(f"`{option[0].split()[0].rstrip(',')}`" for option in options if uses[option] >= SHARED_BY)
        yield f"\n## `{' '.join([name, *arguments])}`\n"
        yield command.get_short_help_str(200) + (f" It also takes {shared}." if shared else "") + "\n"
        yield from (f"- `{spelling}`: {text}" for spelling, text in options if uses[spelling, text] < SHARED_BY)


def tables():
    yield ""
    for name, table in TABLES.items():
        yield f"- **`{name}`**: {', '.join(f'`{column}`' for column in table.columns)}"


def up_to_date(page):
    """The text of a page, with each generated part written anew."""
    writers = {"rules": rules, "commands": commands, "tables": tables}

    def rewrite(part):
        text = re.sub(r"\n{3,}", "\n\n", "\n".join([*writers[part[2]](), "\n"]))
        return part[1] + text + part[3]

    return GENERATED.sub(rewrite, page.read_text())


if __name__ == "__main__":
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(up_to_date(page))
