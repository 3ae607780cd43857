"""Conversion of option declarations to click parameters."""

from typing import Any

import click

from kblend.cli.framework import SectionOption, show_full_help
from kblend.utils.options import ARGUMENT, COMMON, SECTIONS, Option, Options, format_flag


def build_parameters(options_class: type[Options]) -> list[click.Parameter]:
    """Return the command's arguments, then its options ordered by help section."""
    declarations = options_class.get_declarations()
    arguments = [
        _build_argument(declarations[name]) for name in options_class.positional if name not in options_class.hidden
    ]
    options = [
        _build_option(declaration, hidden=name in options_class.hidden)
        for name, declaration in declarations.items()
        if declaration.section != ARGUMENT
    ]
    json_option = SectionOption(
        "--json", "as_json", section=COMMON, is_flag=True, help="Print one JSON object instead of tables."
    )
    full_help_option = SectionOption(
        "--help-all",
        section=COMMON,
        is_flag=True,
        is_eager=True,
        expose_value=False,
        hidden=True,
        callback=show_full_help,
    )
    options += [json_option, full_help_option]
    return [*arguments, *sorted(options, key=lambda option: SECTIONS.index(option.section))]


def _build_argument(declaration: Option[Any, Any]) -> click.Argument:
    metavar = declaration.metavar if declaration.required else f"[{declaration.metavar}]"
    if declaration.repeatable:
        metavar = f"{metavar}..."
    return click.Argument(
        [declaration.name], nargs=-1 if declaration.repeatable else 1, required=declaration.required, metavar=metavar
    )


def _build_option(declaration: Option[Any, Any], hidden: bool) -> SectionOption:
    help_text = declaration.help + (" Repeatable." if declaration.repeatable else "")
    names = (format_flag(declaration.name), *declaration.aliases, declaration.name)
    if declaration.metavar is None:
        return SectionOption(*names, section=declaration.section, help=help_text, hidden=hidden, is_flag=True)
    return SectionOption(
        *names,
        section=declaration.section,
        help=help_text,
        hidden=hidden,
        metavar=declaration.metavar,
        type=declaration.number_type,
        multiple=declaration.repeatable,
        nargs=declaration.nargs,
        required=declaration.required,
    )
