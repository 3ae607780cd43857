"""Behavior shared by all commands: sectioned help, shell-expanded globs, logging to stderr and error reporting."""

import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, override

import click

from kblend.utils.codec import JsonObject, to_json
from kblend.utils.console import escape_control_characters, logger
from kblend.utils.errors import DataError, KblendError
from kblend.utils.options import COMMON, METHOD

if TYPE_CHECKING:
    from kblend.display.elements import Element

FULL_HELP_KEY = "kblend.full_help"
SHORT_HELP_SECTIONS = (COMMON, METHOD)
MAX_FLAG_COLUMN_WIDTH = 24
VARIADIC_FLAGS = ("--oof", "--sub")


class SectionOption(click.Option):
    """An option that `--help` lists under the heading `section`."""

    def __init__(self, *names: str, section: str, **kwargs: Any) -> None:
        super().__init__(names, **kwargs)
        self.section = section


def show_full_help(context: click.Context, _: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        context.meta[FULL_HELP_KEY] = True
        click.echo(context.get_help())
        context.exit()


class Command(click.Command):
    @override
    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """Describe the options by section. Without `--help-all`, list only the flags of the less common sections."""
        records_by_section: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            if record := parameter.get_help_record(context):
                records_by_section.setdefault(getattr(parameter, "section", COMMON), []).append(record)
        summaries = []
        for section, records in records_by_section.items():
            if section in SHORT_HELP_SECTIONS or context.meta.get(FULL_HELP_KEY):
                with formatter.section(section):
                    formatter.write_dl(records, col_max=MAX_FLAG_COLUMN_WIDTH)
            else:
                flags = [usage.split()[0].rstrip(",") for usage, _ in records]
                summaries.append(f"{section}: {' '.join(flags)}")
        if not summaries:
            return
        with formatter.section("More options, described by --help-all"):
            indent = " " * formatter.current_indent
            wrapper = textwrap.TextWrapper(formatter.width, indent, indent * 2, break_on_hyphens=False)
            for summary in summaries:
                formatter.write(wrapper.fill(summary) + "\n")

    @override
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        """Rewrite `--oof a b`, which the shell produces from `--oof *`, as `--oof a --oof b`."""
        flags_by_index = self._find_variadic_values(args)
        expanded_args = []
        for index, token in enumerate(args):
            if index in flags_by_index:
                expanded_args.append(flags_by_index[index])
            expanded_args.append(token)
        return super().parse_args(context, expanded_args)

    def _find_variadic_values(self, args: list[str]) -> dict[int, str]:
        """Map the index of each additional value of a variadic flag to that flag.

        The last such values are left to the required positional arguments, if those are otherwise missing.
        """
        value_counts = {
            flag: 0 if parameter.is_flag else parameter.nargs
            for parameter in self.params
            if isinstance(parameter, click.Option)
            for flag in parameter.opts
        }
        missing_argument_count = sum(
            parameter.nargs for parameter in self.params if isinstance(parameter, click.Argument) and parameter.required
        )
        flags_by_index: dict[int, str] = {}
        flag, pending_value_count = None, 0
        for index, token in enumerate(args):
            if pending_value_count:
                pending_value_count -= 1
            elif token == "--":
                missing_argument_count -= len(args) - index - 1
                break
            elif token.startswith("-"):
                flag, pending_value_count = token.partition("=")[0], value_counts.get(token, 0)
            elif flag in VARIADIC_FLAGS:
                flags_by_index[index] = flag
            else:
                missing_argument_count -= 1
        variadic_count = len(flags_by_index) - max(missing_argument_count, 0)
        return dict(list(flags_by_index.items())[:variadic_count])


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            click.secho(f"Warning: {record.getMessage()}", err=True, fg="yellow")
        else:
            click.secho(record.getMessage(), err=True, dim=True)


class Group(click.Group):
    command_class = Command

    @override
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows, click would expand the pattern of --exclude into file names. kblend expands paths itself.
        kwargs["windows_expand_args"] = False
        return super().main(*args, **kwargs)

    @override
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    @override
    def invoke(self, context: click.Context) -> object:
        """Run the command with notes logged to stderr, and report a `KblendError` without a traceback."""
        handler, previous_level = _StderrHandler(), logger.level
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        try:
            return super().invoke(context)
        except KblendError as error:
            message, exit_status = str(error), error.exit_status
        except MemoryError:
            message = "There is not enough memory for these inputs. Pass --exclude to use fewer models, or add memory."
            exit_status = 1
        finally:
            logger.removeHandler(handler)
            logger.setLevel(previous_level)
        click.secho("Error: " + "\n".join(map(escape_control_characters, message.split("\n"))), err=True, fg="red")
        raise SystemExit(exit_status)


def print_result(
    as_json: bool, build_json: Callable[[], JsonObject], build_elements: Callable[[], Iterable["Element"]]
) -> None:
    """Print a result to stdout as JSON or as text. Only the requested form is built."""
    if sys.stdout is None:
        return
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if as_json:
            click.echo(to_json(build_json()), nl=False)
        else:
            from kblend.display.terminal import print_elements

            print_elements(build_elements(), sys.stdout)
        sys.stdout.flush()
    except OSError as error:
        # Python would try to flush stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise DataError(
                f"Cannot write to stdout: {error.strerror}. All output files were written.", "write"
            ) from error
