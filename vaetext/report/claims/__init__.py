"""Claims made in words, each with a numeric test, evaluated separately under every profile."""

from dataclasses import dataclass
from types import ModuleType

import pandas as pd

from vaetext.experiments.store import RUN_GROUPS, RunGroup, RunStore
from vaetext.report.claims import collapses, dissertation, first_words, pretrained, recipes, swae
from vaetext.report.claims.base import OWN_SOURCE, Claim, MissingRunError, Runs

FINAL_SEED_COUNT = 3  # with fewer seeds a status is provisional
PAPER_STATUSES = {"yes": "replicates", "no": "does not replicate"}
OWN_STATUSES = {"yes": "supported", "no": "not supported"}
COLUMNS = ["source", "claim", "evidence", "holds", "status", "provisional", "paper", "full", "quick"]


def collect_claims(*modules: ModuleType) -> list[Claim]:
    """Return the claims that `@claim` attached to the functions of `modules`, ordered by notebook."""
    members = [member for module in modules for member in vars(module).values()]
    claims = [attached for member in members if callable(member) for attached in getattr(member, "claims", ())]
    return sorted(claims, key=lambda attached: attached.notebooks)


CLAIMS = collect_claims(dissertation, swae, first_words, recipes, collapses, pretrained)


@dataclass(frozen=True)
class Outcome:
    """The result of one claim's test on one group of runs."""

    group: RunGroup
    holds: str  # "yes", "no", "not testable" or "not run"
    evidence: str
    seed_count: int = 0  # the smallest of any row that the test read


def run_test(tested_claim: Claim, store: RunStore, group: RunGroup) -> Outcome:
    runs = Runs(store, group)
    try:
        evidence, holds = tested_claim.test(runs)
    except MissingRunError as error:
        return Outcome(group, "not run", f"no run of {error}")
    answer = "not testable" if holds is None else "yes" if holds else "no"
    return Outcome(group, answer, f"{evidence} [{runs.describe_basis()}]", min(runs.seed_counts))


def select_outcome(tested_claim: Claim, outcomes: list[Outcome]) -> Outcome:
    """Select the outcome to report, by its runs and never by its answer.

    A paper's claim prefers the protocol. Our own experiments have no protocol and were designed at `full`.
    """
    preferred_profile = "full" if tested_claim.source == OWN_SOURCE else "paper"

    def get_rank(outcome: Outcome) -> tuple[bool, bool, bool, int]:
        group = outcome.group
        return outcome.holds != "not run", group.profile == preferred_profile, group.is_local, outcome.seed_count

    return max(outcomes, key=get_rank)


def get_status(tested_claim: Claim, outcome: Outcome) -> tuple[str, str]:
    """Return the status, and whether it is provisional: "yes", "no", or "" for an untested claim."""
    is_decided = outcome.holds in ("yes", "no")
    provisional = "yes" if outcome.seed_count < FINAL_SEED_COUNT else "no"
    if tested_claim.source == OWN_SOURCE:
        if is_decided and outcome.group.profile != "smoke":
            return OWN_STATUSES[outcome.holds], provisional
        return "not tested", ""
    if is_decided and outcome.group.is_protocol:
        return PAPER_STATUSES[outcome.holds], provisional
    return "not tested on the protocol", ""


def evaluate_claims(store: RunStore, notebook: str | None = None) -> pd.DataFrame:
    """Return one row per claim, of all notebooks or of one ("03").

    `evidence` and `holds` come from the selected outcome. The columns from `paper` on hold the outcome under each
    profile of the record, then under any other group that has runs, such as "local quick".
    """
    rows = []
    for tested_claim in CLAIMS:
        if notebook is not None and notebook not in tested_claim.notebooks:
            continue
        outcomes = [run_test(tested_claim, store, group) for group in RUN_GROUPS]
        selected = select_outcome(tested_claim, outcomes)
        row = {"source": tested_claim.source, "claim": tested_claim.text}
        row["evidence"], row["holds"] = selected.evidence, selected.holds
        row["status"], row["provisional"] = get_status(tested_claim, selected)
        rows.append(row | {outcome.group.label: outcome.holds for outcome in outcomes})

    other_labels = [group.label for group in RUN_GROUPS if group.label not in COLUMNS]
    labels_with_runs = [label for label in other_labels if any(row[label] != "not run" for row in rows)]
    return pd.DataFrame(rows, columns=[*COLUMNS, *labels_with_runs])
