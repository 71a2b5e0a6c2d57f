"""The estimator for models that one last layer cannot explain."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mia.auditing.exposure.last_layer import LastLayerEstimator
from mia.auditing.exposure.law import Estimate, Estimator, Law, stronger
from mia.auditing.exposure.reasons import measured_reasons, nameable_columns, rare_columns
from mia.auditing.exposure.refits import Refits
from mia.auditing.exposure.refitter import RefitError
from mia.auditing.models.tasks import Labelled
from mia.auditing.notes import Kind, Note, caveat


@dataclass(frozen=True)
class RefitEstimator:
    """Estimates the law from refits. A model that has a last layer also gets the paper's scores."""

    refit: Callable[[Labelled], Refits]
    last_layer: LastLayerEstimator

    def __call__(self, members: Labelled) -> Estimate[Law]:
        refits, rare = self.refit(members), rare_columns(members.reading.inputs())
        refitted = refits.estimate()
        named = nameable_columns(members.reading.inputs(), rare.get("rare_in", ()))
        refitted = replace(refitted, facts=refitted.facts | {"named_columns": named})
        if not (layer := members.reading.layer):
            reasons = measured_reasons(members, refits, rare.get("rare_in", ""))
            return replace(refitted, columns=refitted.columns | rare, reasons=reasons)
        scores, law, people = self.last_layer(members), refitted.law, refitted.people
        if layer.solved and layer.learned_by:  # refits can lose in their noise what this sees
            law = stronger(law, scores.law)
            people = people and scores.people and stronger(people, scores.people)
        columns = scores.columns | rare | {"separation": law.separation()[0]}
        # These notes are no caveats, since the rates do not rest on the last layer.
        notes = refitted.notes + [
            Note(note.kind, f"Of the last layer's own scores: {note.text}", note.remedy)
            for note in scores.notes
        ]
        facts = scores.facts | refitted.facts
        return replace(refitted, law=law, columns=columns, facts=facts, notes=notes, people=people)


@dataclass(frozen=True)
class IfRefitsFail:
    """Uses the `first` estimator, or with a caveat the `second` if no refits can be trained."""

    first: Estimator
    second: Estimator

    def __call__(self, members: Labelled) -> Estimate[Law]:
        try:
            return self.first(members)
        except RefitError as error:
            note = caveat(Kind.REFITS, f"The first refits could not be used. {error}")
        estimate = self.second(members)
        return replace(estimate, notes=[note, *estimate.notes])
