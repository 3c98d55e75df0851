"""The exceptions that the command line prints without a traceback."""

from pydantic import ValidationError


class UserError(Exception):
    """A mistake that the user can fix. The message names the file, the cause and the fix."""


def describe(error: ValidationError) -> str:
    """One indented line per fault, each under its dotted key."""
    lines = []
    for fault in error.errors():
        cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        key = ".".join(map(str, fault["loc"]))
        lines.append(f"  {key}{': ' if key else ''}{cause.removeprefix('Value error, ')}")
    return "\n".join(lines)
