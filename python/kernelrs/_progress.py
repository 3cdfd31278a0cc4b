"""Passes the core's progress to a progress bar and to scikit-learn's callbacks."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.metadata_routing import get_routing_for_object

# Takes what finished, the share of the job that is done and a figure to show. Returns whether to stop.
type Report = Callable[[str, float, float], bool]


@contextlib.contextmanager
def progress_bar(title: str, figure: str | None, verbose: bool | int) -> Iterator[Report | None]:
    """A bar on standard error that shows the reported value as `figure`, or None unless `verbose`."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(desc=title, total=1.0, bar_format=layout, miniters=0) as bar:

        def report(step: str, fraction: float, value: float) -> bool:
            if figure:
                bar.set_postfix_str(f"{figure} {value:.3g}", refresh=False)
            bar.update(max(0.0, min(fraction, 1.0) - bar.n))
            return False

        yield report


class ProgressMixin(CallbackSupportMixin):
    """For estimators with a `verbose` parameter, whose `fit` is decorated with `with_callbacks`."""

    verbose: bool | int

    @contextlib.contextmanager
    def _reporting(self, figure: str, X: Any, y: Any, sample_weight: Any) -> Iterator[Report | None]:
        """Spans a fit, which sets its attributes inside. Yields None if nobody listens."""
        with progress_bar(type(self).__name__, figure, self.verbose) as bar:
            if not hasattr(self, "_skl_callbacks"):
                yield bar
                return
            at_begin, at_end = (
                {"estimator": self, "X": X, "y": y, "metadata": self._metadata_for(hook, sample_weight)}
                for hook in ("on_fit_task_begin", "on_fit_task_end")
            )
            fit = self._init_callback_context(max_subtasks=None).call_on_fit_task_begin(**at_begin)

            def report(step: str, fraction: float, value: float) -> bool:
                if bar:
                    bar(step, fraction, value)
                task = fit.subcontext(task_name=step).call_on_fit_task_begin(**at_begin)
                return bool(task.call_on_fit_task_end(**at_end))

            yield report
            fit.call_on_fit_task_end(**at_end, reconstruction_attributes={})

    def _metadata_for(self, hook: str, sample_weight: Any) -> dict[str, Any]:
        if sample_weight is None:
            return {}
        # Routing refuses what no callback has requested. Without it, scikit-learn asks each callback.
        if get_config()["enable_metadata_routing"] and not get_routing_for_object(
            self._skl_callbacks
        ).consumes(hook, ["sample_weight"]):
            return {}
        return {"sample_weight": sample_weight}
