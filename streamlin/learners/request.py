"""A call of `fit`, from its keywords to its saved model. The command line and Python share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from streamlin import storage
from streamlin.errors import DataError, UsageError
from streamlin.files import PathLike
from streamlin.learners.earlier import Earlier, model_and_name
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, LearningOptions, RunOptions, take
from streamlin.read_options import ReadOptions
from streamlin.sources import Source, open_source
from streamlin.sources.watch import Watch


@dataclass(frozen=True)
class FitRequest:
    options: FitOptions
    run: RunOptions
    read: ReadOptions
    output: PathLike | None
    earlier: Earlier | None
    watch: Watch

    @classmethod
    def of(cls, keywords: dict[str, Any], output: PathLike | None) -> Self:
        """The options are taken out of `keywords`."""
        learning = take(LearningOptions, keywords)
        earlier = None if learning.init is None else Earlier.of(*model_and_name(learning.init), keywords)
        options = earlier.options if earlier else take(FitOptions, keywords)
        run, read = take(RunOptions, keywords), take(ReadOptions, keywords)
        if earlier is not None:
            read = replace(read, trained=earlier.model.design.reading)
        if learning.save_every is not None:
            _check_save_every(options, run, output)
        # The other methods have learnt nothing until they have read the rows several times.
        learns_on_the_way = options.method.is_one_pass or options.method.is_online
        watch = Watch(learning.save_every, can_stop=learns_on_the_way and output is not None)
        return cls(options, run, read, output, earlier, watch)

    @property
    def was_stopped(self) -> bool:
        return self.watch.stopped is not None

    @contextmanager
    def opened(self, data: Any, y: Any = None) -> Iterator[Source]:
        """Open the data. While it is one stream, Ctrl-C ends that and not the fit."""
        read, is_live = self.read, self.watch.save_every is not None
        if isinstance(data, list | tuple) and len(data) > 1:
            if is_live:
                raise UsageError("--save-every is for one stream, not for several inputs. For files, use --checkpoint.")
        elif self.watch.can_stop:
            read = replace(read, watch=self.watch, live=is_live)
        try:
            with self.watch.catching_signals(), open_source(data, y, read=read) as source:
                yield source
        except DataError as error:
            if not self.was_stopped:
                raise
            raise KeyboardInterrupt(f"The rows so far make no model: {error}") from None

    def fit(self, source: Source, listener: Listener) -> Fitted:
        from streamlin.learners.training import train

        save = (lambda model: None) if self.output is None else partial(storage.save, self.output, "model")
        saving = None
        if self.watch.save_every is not None:
            from streamlin.learners.saving import Saving

            saving = Saving(self.watch.save_every, save)
        (fitted,) = train(
            source,
            self.options,
            self.run,
            listener,
            deliver=lambda models: save(*models),
            earlier=self.earlier,
            saving=saving,
        )
        return fitted


def _check_save_every(options: FitOptions, run: RunOptions, output: PathLike | None) -> None:
    if output is None:
        raise UsageError("save_every needs output=, the file to keep up to date.")
    if not (options.method.is_one_pass or options.method.is_online):
        raise UsageError(
            "--save-every needs a model that learns as the rows arrive, and exact logistic regression reads them all "
            "first. Add --solver sgd, or use --model lda."
        )
    needing_all_rows = {
        "--holdout": options.holdout is not None,
        "--class-weight": options.class_weight is not None,
        "--passes": (options.passes or 1) > 1,
        "--alpha auto": options.penalty.by_validation,
        "--std-errors robust": options.std_errors == "robust",
        "a cluster": (run.scheduler, run.workers, run.client) != (None, None, None),
    }
    for what, is_asked in needing_all_rows.items():
        if is_asked:
            raise UsageError(f"--save-every learns each row once, here and as it arrives, so it cannot go with {what}.")
