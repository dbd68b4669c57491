"""A notebook's last cell: whether its written answer describes the runs that the reader sees."""

from vaetext.experiments.store import RUN_GROUPS, RunStore
from vaetext.report import claims

OUTCOME_LABELS = {"yes": "Holds", "no": "Fails", "not testable": "Not testable"}


def describe_local_outcomes(store: RunStore, notebook: str, profile: str) -> str:
    """Return the outcome of each claim of `notebook` ("03") on the local runs, marking any that the record contradicts.

    `profile` is the notebook's parameter. Under `recorded` the written answer applies, so no outcome is listed.
    """
    if profile == "recorded":
        return "The answer above describes the recorded runs, which this notebook has just read."
    lines = [f"This notebook trained its own runs, at {profile}. The text describes the recorded runs, not yours."]
    for claim in claims.CLAIMS:
        if notebook not in claim.notebooks:
            continue
        outcomes = [claims.run_test(claim, store, group) for group in RUN_GROUPS]
        recorded = claims.select_outcome(claim, [outcome for outcome in outcomes if not outcome.group.is_local])
        for outcome in outcomes:
            if outcome.group.is_local and outcome.holds != "not run":
                is_contradicted = {outcome.holds, recorded.holds} == {"yes", "no"}
                remark = ", UNLIKE THE RECORD" if is_contradicted else ""
                lines.append(f"- {OUTCOME_LABELS[outcome.holds]} on your runs{remark}: {claim.text}")
    return "\n".join(lines)
