"""`kernelrs compare`: each family of models on the same folds."""

import sys
from argparse import Namespace

from kernelrs.cli._dataset import load_dataset
from kernelrs.cli._terminal import say
from kernelrs.model_selection import compare


def run(options: Namespace) -> None:
    data = load_dataset(options)
    results = compare(
        data.X,
        data.y,
        task=data.task,
        preprocessor=data.encoder(),
        scoring=data.scoring,
        groups=data.groups,
        random_state=options.seed,
        n_jobs=options.threads,
        verbose=sys.stderr.isatty(),
    )
    say(results)
    if all(result.error for result in results):
        raise ValueError("every model failed")
