"""Results in words, for the terminal. This loads the rest of rarekin, so commands import it when they run."""

from pathlib import Path
from typing import Any

from rarekin.cli import terminal
from rarekin.core.formatting import format_all, format_count, format_first_n
from rarekin.reports import summary_text
from rarekin.workflow.drift import DriftReport
from rarekin.workflow.evaluations import Evaluation
from rarekin.workflow.explain import Explanations, features_of, gather_evidence
from rarekin.workflow.fit import FitResult
from rarekin.workflow.predict import Predictions, score_index
from rarekin.workflow.reasons import Reasoner, main_reasons
from rarekin.workflow.review import ReviewList
from rarekin.workflow.update import UpdateResult

COLUMNS_ONE_BY_ONE, NAMES_LISTED = 50, 200
ROWS_WITH_REASONS = 10
_MOVED_LISTED = 12


def show_fit(result: FitResult[Any], path: Path, with_columns: bool = True) -> None:
    model = result.model
    for sentence in summary_text.learned_from(result):
        terminal.say(sentence)
    if with_columns:
        _show_columns(result.columns)
    if model.history is not None:
        terminal.say(f"  {model.history.summary}")
    if model.adapter.chose_n_neighbors:
        terminal.say(f"The best number of neighbours, by leave-one-out, is {model.adapter.n_neighbors}.")
    if choices := summary_text.choices(result):
        terminal.heading("What it chose")
        for choice in choices:
            terminal.say(f"  {choice}")
    terminal.heading("What to expect on new rows")
    if result.estimate is None:
        terminal.say(f"  {summary_text.without_estimate(result)}")
    else:
        _show_measures(result.estimate)
        terminal.say(f"  {summary_text.basis(result)}")
    for warning in summary_text.warnings(result):
        terminal.warning(warning)
    terminal.say()
    terminal.say(f"Saved the {model.method} model as {path}. {summary_text.contents(model)}")


def show_update(result: UpdateResult[Any], path: Path, forgets: bool) -> None:
    if result.before is not None:
        terminal.heading(f"How the old model did on the {format_count(result.before.n_rows, 'new row')}")
        _show_measures(result.before)
    terminal.heading("The new model")
    changes = [
        f"added {format_count(result.added, 'row')}",
        f"replaced {result.replaced:,} that the model had",
    ] * bool(result.added or result.replaced)
    changes += [f"gave {format_count(result.decided, 'row')} a verdict"] * bool(result.decided)
    changes += [f"forgot {format_count(result.forgotten, 'row')}"] * forgets
    sentence = format_all(changes or ["found nothing that the model didn't have"])
    terminal.say(f"{sentence[0].upper()}{sentence[1:]}.")
    show_fit(result, path, with_columns=False)


def show_evaluation(result: Evaluation) -> None:
    terminal.heading(f"How the model did on {format_count(result.n_rows, 'row')} of {result.source}")
    _show_measures(result)
    if remedy := summary_text.remedy(result):
        terminal.say(remedy)


def show_predictions(result: Predictions) -> None:
    model, counts, task = result.model, result.counts, result.model.task
    rows = format_count(counts.rows, "row")
    if task.threshold is not None:
        label = task.labels[task.rarest]
        terminal.say(
            f"Flagged {counts.predicted[label]:,} of {rows} as {str(label)!r}: probability above "
            f"{task.threshold:.3g}."
        )
    else:
        by_count = sorted(counts.predicted.items(), key=lambda item: (-item[1], item[0]))
        classes = format_first_n(
            [f"{str(label)!r} ({n:,})" for label, n in by_count], summary_text.CLASSES_LISTED
        )
        terminal.say(
            f"{'Predicted' if task.needs_labels else 'Scored'} {rows}{': ' if classes else ''}{classes}."
        )
    if counts.unusual and model.novelty is not None:
        terminal.note(
            f"{format_count(counts.unusual, 'row')} {'is' if counts.unusual == 1 else 'are'} unlike "
            "anything in training and marked in the column "
            f"'unusual'.{' Predictions for such rows are guesses.' * task.needs_labels}"
        )
        for name, row in counts.examples:
            terminal.say(f"  {name}: {model.novelty.why_unusual(row)}")


def show_review(listed: ReviewList) -> None:
    terminal.say(summary_text.review(listed))


def show_reasons(result: Explanations) -> None:
    model, task, queries = (
        result.model,
        result.model.task,
        result.stream.summary.queries.head(ROWS_WITH_REASONS),
    )
    if model.training is None:
        return
    reasoner = Reasoner(model)
    what = (
        f"risk of {str(task.labels[task.rarest])!r}"
        if task.rule
        else "score"
        if task.labels
        else f"expected {model.targets[0]}"
    )
    for at, evidence in enumerate(gather_evidence(model, reasoner, features_of(queries), 0)):
        score = queries[at, score_index(model)]
        terminal.say(
            f"{queries.columns[0]} {queries[at, 0]}: the {what} is {task.format_score(score)}, and "
            f"{task.format_score(reasoner.base)} for the average past case."
        )
        for line in [*main_reasons(evidence.reasons, score - reasoner.base), evidence.similar.fact]:
            terminal.say(f"  {line}")


def show_drift(found: DriftReport) -> None:
    terminal.heading(f"{format_count(found.n_rows, 'row')} of {found.source}, beside the training rows")
    terminal.say(summary_text.drift_verdict(found))
    terminal.table([(each.column, each.detail) for each in [*found.moved[:_MOVED_LISTED], found.risk]])
    if words := summary_text.drift_advice(found):
        terminal.say(words)


def _show_columns(columns: list[tuple[str, str, str]]) -> None:
    terminal.heading("How each column was read and used")
    if len(columns) <= COLUMNS_ONE_BY_ONE:
        terminal.table(columns, header=["column", "read as", "used"])
        return
    alike: dict[tuple[str, str], list[str]] = {}
    for name, read_as, used_as in columns:
        alike.setdefault((read_as, used_as), []).append(name)
    for (read_as, used_as), names in alike.items():
        terminal.say(f"  Read as {read_as}; {used_as}: {format_first_n(names, NAMES_LISTED)}")


def _show_measures(scores: Evaluation) -> None:
    """For new rows, they stand beside what `fit` promised, with a verdict."""
    measures = summary_text.measures(scores)
    if any(measure.promised for measure in measures):
        lines = [(*each[:3], each.promised, "clearly worse" if each.is_worse else "") for each in measures]
        terminal.table(lines, ["", "", "90% interval", "promised", ""], align="<><>")
    else:
        header = ["", "", "90% interval", ""] if any(measure.interval for measure in measures) else []
        terminal.table([measure[:4] for measure in measures], header, align="<>")
    for sentence in (
        summary_text.rule,
        summary_text.audit,
        summary_text.warned,
        summary_text.money,
        summary_text.verdict,
    ):
        if said := sentence(scores):
            terminal.say(f"  {said}")
