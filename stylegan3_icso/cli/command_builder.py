"""Builds a click command from an entry of the command registry."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from stylegan3_icso.commands.registry import Command
from stylegan3_icso.options.fields import Group, OptionField
from stylegan3_icso.runs.progress import configure_logging
from stylegan3_icso.utils.allocator import enable_huge_pages, reduce_full_collections
from stylegan3_icso.utils.errors import UserError

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}


class GroupedCommand(click.Command):
    """Lists options by `Group` in `--help`, and reports a `UserError` in one line."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._fields = command.options_class.get_fields()
        super().__init__(
            command.name,
            callback=self._run,
            params=[_build_parameter(field) for field in self._fields.values()],
            help=command.description,
            short_help=command.description.partition("\n")[0],
            context_settings=CONTEXT_SETTINGS,
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[Group, list[tuple[str, str]]] = {group: [] for group in Group}
        for parameter in sorted(self.get_params(ctx), key=lambda parameter: not parameter.required):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                field = self._fields.get(parameter.name or "")
                rows[field.spec.group if field else Group.COMMON].append(row)
        for group, group_rows in rows.items():
            if group_rows:
                with formatter.section(group.value):
                    formatter.write_dl(group_rows)

    def _run(self, **values: Any) -> None:
        enable_huge_pages()
        reduce_full_collections()
        configure_logging(logging.INFO)
        # SystemExit unwinds the stack, which removes locks and temporary files.
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
        try:
            result = self._command.run(**values)
        except UserError as error:
            raise click.ClickException(str(error).replace("\n", "\\n")) from error
        if os.environ.get("RANK", "0") == "0" and (summary := self._command.format_summary(result)):
            click.echo(summary)


def _build_parameter(field: OptionField) -> click.Parameter:
    value_type: Any = click.Path(readable=False) if field.value_type is Path else field.value_type
    if field.spec.positional:
        argument_count = -1 if field.is_repeated else 1
        return click.Argument([field.name], type=value_type, nargs=argument_count, required=field.is_required)
    flag = field.flag
    if field.value_type is bool:
        flag += f"/--no-{flag.removeprefix('--')}"
    settings: dict[str, Any] = {"required": True}
    if not field.is_required:
        settings = {"default": field.default, "show_default": field.default not in (None, ())}
    # The options class validates choices, so that the CLI and the API report the same error.
    metavar = f"[{'|'.join(field.spec.choices)}]" if field.spec.choices else None
    return click.Option(
        [flag, field.name],
        type=value_type,
        help=field.spec.help,
        metavar=metavar,
        multiple=field.is_repeated,
        **settings,
    )
