"""A model's quality, as `fit` and `evaluate` print it."""

from typing import TYPE_CHECKING

from rarekin.cli import terminal

if TYPE_CHECKING:
    from rarekin.workflow.assessment import Assessment, NumberAssessment

CLASSES_LISTED = 12


def show_measures(assessment: "Assessment | NumberAssessment") -> None:
    from rarekin.reports import wording

    measures = wording.measures(assessment)
    header = ["", "", "90% interval", ""] if any(measure.interval for measure in measures) else []
    terminal.table(measures, header, align="<>")
    if rule := wording.rule(assessment):
        terminal.say(f"  {rule}")
