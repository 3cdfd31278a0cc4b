"""The subcommands and their flags."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from kernelrs import __version__


def _number(wanted: str, accepts: Callable[[float], bool], kind: type = float) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not accepts(value := float(text)) or (kind is int and not (value % 1 == 0 and abs(value) < 2**31)):
            raise argparse.ArgumentTypeError(f"must be {wanted}, but is {text.strip()}")
        return kind(value)

    return number


_FINITE = _number("a finite number", math.isfinite)
_POSITIVE = _number("a finite number above 0", lambda value: 0 < value < math.inf)
_NON_NEGATIVE = _number("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
_SWITCH = _number("0 or 1", lambda value: value in (0, 1), bool)
_TYPE = _number("one of 0 to 4", lambda value: 0 <= value <= 4, int)
_NU = _number("above 0 and at most 1", lambda value: 0 < value <= 1)


def _integer(least: int) -> Callable[[str], Any]:
    return _number(f"an integer, {least} or more", lambda value: value >= least, int)


_TRAIN_FLAGS = [
    ("-s", "svm_type", _TYPE, 0, "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR (0)"),
    ("-t", "kernel_type", _TYPE, 2, "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed (2)"),
    ("-d", "degree", _integer(0), 3, "of the polynomial (3)"),
    ("-g", "gamma", _NON_NEGATIVE, 0.0, "of the kernel (1 / number of features)"),
    ("-r", "coef0", _FINITE, 0.0, "of the polynomial and the sigmoid (0)"),
    ("-c", "cost", _POSITIVE, 1.0, "C, for C-SVC and both SVRs (1)"),
    ("-n", "nu", _NU, 0.5, "for nu-SVC, one-class and nu-SVR (0.5)"),
    ("-p", "epsilon", _NON_NEGATIVE, 0.1, "the width of epsilon-SVR's tube (0.1)"),
    ("-m", "megabytes", _POSITIVE, 100.0, "of kernel cache (100)"),
    ("-e", "tolerance", _POSITIVE, 1e-3, "at which to stop (0.001)"),
    ("-h", "shrinking", _SWITCH, True, "0 or 1 (1)"),
    ("-b", "probability", _SWITCH, False, "1 to fit probability estimates (0)"),
    ("-v", "folds", _integer(2), None, "cross-validate, and write no model"),
]


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="kernelrs", description="Train, tune and apply kernel machines.", suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=f"kernelrs {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *files: str) -> argparse.ArgumentParser:
        # In train, -h is LIBSVM's flag for shrinking.
        subparser = commands.add_parser(name, help=summary, description=summary, add_help=name != "train")
        for file in files:
            subparser.add_argument(file, metavar=file.upper())
        subparser.add_argument("--threads", type=_integer(1), metavar="N", help="(all cores)")
        return subparser

    _train(command("train", "train an SVM on a LIBSVM file, as svm-train does", "data"))
    _predict(command("predict", "apply a LIBSVM model or a .krs model", "data", "model", "output"))
    _scale(command("scale", "scale a LIBSVM file's features, as svm-scale does", "data"))
    tune = command("tune", "go from a table or a LIBSVM file to a tuned .krs model", "data", "model")
    _task(tune)
    tune.add_argument("-b", dest="probability", type=_SWITCH, default=False, help="1 for probabilities (0)")
    tune.add_argument("--max-time", type=_POSITIVE, metavar="SECONDS", help="for the search")
    _task(command("compare", "score each family of models on the same folds", "data"))
    command("info", "describe a LIBSVM model or a .krs model", "model")
    return parser.parse_args([word for argument in arguments for word in _for_argparse(argument)])


def _for_argparse(argument: str) -> list[str]:
    """Splits `-w-1`, and keeps a number such as -1e-3 from being taken for a flag."""
    if label := re.fullmatch(r"-w([-+]?\d+)", argument):
        return ["-w", f" {label[1]}"]
    return [f" {argument}" if re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", argument, re.I) else argument]


def _train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="(DATA's name + .model, in this folder)")
    parser.add_argument("--help", action="help", help="show this help message and exit")
    for flag, name, kind, default, summary in _TRAIN_FLAGS:
        parser.add_argument(flag, dest=name, type=kind, default=default, help=summary)
    parser.add_argument(
        "-w",
        dest="weights",
        nargs=2,
        type=_FINITE,
        action="append",
        default=[],
        metavar=("LABEL", "WEIGHT"),
        help="multiply C for one class of C-SVC, as in -w1 5 or -w-1 2",
    )
    parser.add_argument("-q", dest="quiet", action="store_true", help="print no progress or report")


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-b", dest="probability", type=_SWITCH, default=False, help="1 for probabilities (0)")
    parser.add_argument("-q", dest="quiet", action="store_true", help="print no report")
    _table(parser)


def _scale(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", dest="lower", type=_FINITE, default=-1.0, help="limit of the features (-1)")
    parser.add_argument("-u", dest="upper", type=_FINITE, default=1.0, help="limit of the features (1)")
    parser.add_argument("-y", type=_FINITE, nargs=2, metavar=("LOWER", "UPPER"), help="scale the targets too")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("-s", dest="save", metavar="FILE", help="save the ranges")
    files.add_argument("-r", dest="restore", metavar="FILE", help="use saved ranges")


def _task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", metavar="COLUMN", help="its name, or its number from 1 (the last)")
    parser.add_argument("--task", choices=["classification", "regression"], help="(judged from the target)")
    parser.add_argument("--scoring", metavar="NAME", help="one of scikit-learn's scorers (accuracy or r2)")
    parser.add_argument("--groups", metavar="COLUMN", help="keep rows together that share this value, or qid")
    parser.add_argument("--drop", metavar="COLUMN", action="append", default=[], help="leave a column out")
    parser.add_argument("--text", metavar="COLUMN", action="append", default=[], help="read it as categories")
    parser.add_argument("--seed", type=_integer(0), default=0, help="for the splits (0)")
    _table(parser)


def _table(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="(detected)")
    group.add_argument("--delimiter", metavar="CHARACTER", help="(detected)")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma (detected)")
    group.add_argument("--encoding", default="utf-8-sig", help="(UTF-8)")
