"""The `kernelrs` command. Each subcommand imports what it needs, so that the LIBSVM-style ones start fast."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from kernelrs.cli._arguments import parse
from kernelrs.cli._terminal import printable

__all__ = ["main"]

# The extra that brings each optional package.
_EXTRAS = {"clevercsv": "tables", "pandas": "tables"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand. Returns 0, 1 for bad input, or 130 after Ctrl-C, and exits with 2 for bad usage."""
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            importlib.import_module(f"kernelrs.cli._{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would report the pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return _fail(options.command, f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, MemoryError) as error:
        return _fail(options.command, str(error) or "out of memory")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        return _fail(options.command, f"this needs {error.name}, from the extra [{_EXTRAS[error.name]}]")
    return 0


def program() -> int:
    """`main` as a whole process, of which collecting garbage on import and exit would take a sixth."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def _show_warning(message: object, *details: object, **more: object) -> None:
    print(f"WARNING: {printable(message)}", file=sys.stderr)


def _fail(command: str, cause: object) -> int:
    print(f"kernelrs {command}: {printable(cause)}", file=sys.stderr)
    return 1
