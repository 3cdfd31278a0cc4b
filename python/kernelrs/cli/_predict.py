"""`kernelrs predict`, after svm-predict."""

from argparse import Namespace

from kernelrs._files import naming, read_bytes, write_bytes
from kernelrs._libsvm.model import REGRESSORS, Model, parse_model
from kernelrs._libsvm.rows import read_rows
from kernelrs._libsvm.training import LAPLACE_NOTE
from kernelrs._threads import thread_count
from kernelrs.cli._terminal import accuracy_line, check_destination, regression_lines


def run(options: Namespace) -> None:
    check_destination(options.output, options.data, options.model)
    model = libsvm_model(options.model, thread_count(options.threads))
    if model is None:
        from kernelrs.cli._predict_krs import predict

        output, lines = predict(options)
    else:
        output, lines = _predict(model, options)
    write_bytes(options.output, output.encode())
    for line in [] if options.quiet else lines:
        print(line)


def libsvm_model(path: str, threads: int) -> Model | None:
    """None for a `.krs` file."""
    with naming(path):
        content = read_bytes(path)
        is_krs = content.startswith(b"\x89KRS") or (path.endswith(".krs") and not content.startswith(b"svm_"))
        return None if is_krs else parse_model(content, threads)


def _predict(model: Model, options: Namespace) -> tuple[str, list[str]]:
    """The output file and the report."""
    threads, lines, is_regressor = thread_count(options.threads), [], model.svm_type in REGRESSORS
    if options.probability and not model.calibration:
        raise ValueError("the model has no probability estimates. Train it with -b 1")
    if model.calibration and not options.probability:
        lines.append("Model supports probability estimates, but disabled in prediction.")
    rows = read_rows(options.data, 0, threads)[0]
    if options.probability and not is_regressor:
        predictions, probabilities = model.predict_with_probabilities(rows, threads)
        header = " ".join(["labels", *map(str, model.labels)]) if model.labels else "label normal outlier"
        layout = "%d" + " %g" * probabilities.shape[1] + "\n"
        pairs = zip(predictions.tolist(), probabilities.tolist(), strict=True)
        output = f"{header}\n" + "".join(layout % (label, *row) for label, row in pairs)
    else:
        predictions = model.predict(rows, threads)
        output = "%.17g\n" * len(predictions) % tuple(predictions.tolist())
    if not is_regressor:
        return output, [*lines, accuracy_line(rows.labels, predictions)]
    if options.probability:
        lines.append(f"{LAPLACE_NOTE}{model.calibration['probA'][0]:g}")
    return output, lines + [f"{line} (regression)" for line in regression_lines(rows.labels, predictions)]
