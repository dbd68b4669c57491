"""Writing the project's summaries: a verdict on every published number, and on every claim."""

from pathlib import Path

from vaetext.experiments.store import RunStore
from vaetext.outputs import write_output
from vaetext.report import claims, latex, render, scorecard


def write_verdicts(store: RunStore, figures_directory: Path) -> scorecard.Headline:
    """Write the scorecard, its rows under every profile, its totals and the claims as CSV. Return the headline."""
    profile_scorecard = scorecard.build_profile_scorecard(store)
    leading_rows = scorecard.select_leading_rows(profile_scorecard)
    frames = {
        "scorecard": leading_rows,
        "scorecard_by_profile": profile_scorecard,
        "scorecard_totals": scorecard.count_verdicts(profile_scorecard),
        "claims": claims.evaluate_claims(store),
    }
    for name, frame in frames.items():
        write_output(figures_directory / f"{name}.csv", render.format_csv(render.round_floats(frame, 4)))
    write_output(figures_directory / "scorecard_totals.tex", latex.format_table(frames["scorecard_totals"]))
    return scorecard.compute_headline(leading_rows)
