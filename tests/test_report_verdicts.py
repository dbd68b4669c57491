"""The scorecard's rules and the claims' tests, on synthetic records whose expected verdicts are known."""

import math
from dataclasses import replace

import pandas as pd
import pytest
from synthetic_records import make_published_records, make_store

from vaetext.experiments.store import RunStore
from vaetext.files import get_bundled_directory
from vaetext.report import scorecard, tables, write_verdicts
from vaetext.report.claims import evaluate_claims
from vaetext.report.scorecard import Cell, Headline

NOUNS, KL_ON_TEXT = "Nouns are learnt first.", "KL lands on C, on natural text."
UNTESTED = "not tested on the protocol"


def build_scorecard(shipped, local=()):
    rows = scorecard.select_leading_rows(scorecard.build_profile_scorecard(make_store(shipped, local)))
    return rows.set_index(["row", "column"], drop=False).sort_index()


def evaluate_paper_claims(shipped, local=()):
    store = make_store(shipped, local)
    return pd.concat([evaluate_claims(store, f"0{number}") for number in range(2, 7)]).set_index("claim")


def select_records(records, *prefixes):
    return [record for record in records if f"{record.experiment}/{record.row}".startswith(prefixes)]


@pytest.mark.parametrize(
    ("experiment", "column", "ours", "value", "sd", "expected"),
    [
        ("toy2", "rec", 6.35, 5.36, 0.33, "matches"),  # exactly three sd
        ("toy2", "rec", 6.36, 5.36, 0.33, "worse"),
        ("toy2", "rec", 4.30, 5.36, 0.33, "better"),
        ("cbt64", "rec", 54.3, 52.75, 0.03, "matches"),  # 3%
        ("cbt64", "rec_signal", 54.4, 52.75, 0.03, "worse"),
        ("toy2", "rec", 0.4, 0.5, math.nan, "matches"),  # the floors
        ("toy2", "kl", 0.14, 0.03, math.nan, "differs"),
        ("toy2", "signal_dimensions", 3, 2, 0, "matches"),
        ("toy2", "signal_dimensions", 3.1, 2, 0, "differs"),
        ("cbt64", "active_units", 1, 11, 0, "differs"),
        ("toy2", "invalid_structures", 1, 0, 0, "matches"),
        ("toy2", "invalid_structures", 2, 0, 0, "worse"),
        ("toy2", "valid_structures", 250, 197.33, 3.86, "better"),
        ("toy1", "unique", 0.52, 0.22, 0.03, "matches"),
        ("dailydialog", "bleu4", 0.5, 0.85, math.nan, "worse"),
        ("snli", "unikl", 0.06, 0.071, math.nan, "better"),  # no floor
        ("snli", "entropy", 6, 5.59, math.nan, "differs"),
        ("snli", "length", 9, 10, math.nan, "differs"),
        ("dailydialog", "entropy", 6, 5.59, math.nan, "better"),
    ],
)
def test_verdict_rule(experiment, column, ours, value, sd, expected):
    assert Cell("", "", experiment, "", column, value, sd).get_verdict(ours) == expected


@pytest.mark.parametrize(
    ("row", "column", "value", "sd", "expected"),
    [
        ("C=16", "kl", 16, 0.01, False),
        ("collapse", "kl", 0.03, math.nan, False),
        ("C=16", "rec", 12, 1, True),  # exactly 25%
        ("C=16", "rec", 12, 1.01, False),
        ("C=64", "rec", 0.01, 0.03, True),  # over 25%, but within the floor
        ("C=64", "rec", 0.01, 0.04, False),
        ("C=4", "signal_dimensions", 2, 0, True),
    ],
)
def test_informative_rule(row, column, value, sd, expected):
    assert Cell("", "", "toy2", row, column, value, sd).is_informative == expected


def test_every_published_number_has_one_row_and_matches_itself():
    card = build_scorecard(make_published_records())
    assert len(card) == len(tables.load_published())
    is_incomparable = (card["column"] == "ppl") | (card["row"] == "dailydialog/test set")
    assert set(card[is_incomparable]["verdict"]) == {"not comparable"}
    assert set(card[~is_incomparable]["verdict"]) == {"matches"}
    assert set(card[~is_incomparable]["note"]) == {""}
    headline = scorecard.compute_headline(card)
    assert headline == Headline(headline.protocol_count, headline.protocol_count, 0)


def test_substitute_corpus_and_narrow_model_are_noted():
    card = build_scorecard(make_published_records("quick", corpus_notes={"wiki": "stand-in corpus"}))
    assert card.at[("wiki/C=15", "bleu2"), "verdict"] == "not comparable"
    assert card.at[("wiki/C=15", "active_units"), "note"] == "narrower model; stand-in corpus"


def test_protocol_runs_lead_row_by_row_and_alone_make_the_headline():
    changes = {"toy1/C=16": {"rec": 1.01, "ophr": 10}}
    protocol = select_records(make_published_records(changes=changes), "toy1/C=16")
    shipped = [*make_published_records("full", seed_count=3), *protocol]
    card = build_scorecard(shipped)
    assert set(card.query("profile == 'paper'")["row"]) == {"toy1/C=16"}
    assert card.at[("toy1/C=16", "rec"), "relative_error"] == pytest.approx(-0.5)
    assert card.at[("toy1/C=16", "ophr"), "note"] == "cause unknown"
    # Of the row's six numbers, kl is not informative, rec is better and ophr is worse.
    all_count = scorecard.compute_headline(build_scorecard(make_published_records())).protocol_count
    assert scorecard.compute_headline(card) == Headline(3, 5, all_count - 5)
    totals = scorecard.count_verdicts(scorecard.build_profile_scorecard(make_store(shipped)))
    totals = totals.query("table == 'all'").set_index("group")
    assert totals.loc["paper", ["matches", "better", "worse"]].tolist() == [3, 1, 1]
    assert totals.at["full", "matches"] == all_count


def test_local_quick_runs_are_shown_beside_the_recorded_protocol():
    shipped = select_records(make_published_records(seed_count=3), "toy2")
    local = select_records(make_published_records("quick", changes={"toy2/C=8": {"n.": 20}}), "toy1", "toy2")
    card = build_scorecard(shipped, local)
    assert card.loc[("toy2/C=8", "n."), ["profile", "verdict"]].tolist() == ["paper", "matches"]
    assert card.loc[("toy1/C=8", "rec"), ["profile", "note"]].tolist() == ["quick", "trained here"]
    table = scorecard.compare_groups(scorecard.build_profile_scorecard(make_store(shipped, local), ["toy2"]))
    assert table.loc[("toy2/C=8", "n."), ["paper", "local quick"]].tolist() == ["83.48 matches", "20.00 worse"]
    nouns = evaluate_paper_claims(shipped, local).loc[NOUNS]
    assert nouns[["status", "provisional", "paper", "local quick"]].tolist() == ["replicates", "no", "yes", "no"]


@pytest.mark.parametrize(("budget", "expected"), [(1, "does not replicate"), (0.5, "replicates")])
def test_local_paper_runs_judge_only_at_budget_1(budget, expected):
    shipped = select_records(make_published_records(), "toy2")
    local = select_records(make_published_records(changes={"toy2/C=8": {"n.": 20}}, budget=budget), "toy2")
    assert evaluate_paper_claims(shipped, local).at[NOUNS, "status"] == expected
    assert build_scorecard(shipped, local).at[("toy2/C=8", "n."), "ours"] == (20 if budget == 1 else 83.48)
    assert (scorecard.compute_headline(build_scorecard(local)).protocol_count > 0) == (budget == 1)


def test_without_runs_only_the_computed_baseline_is_scored(tmp_path):
    assert write_verdicts(make_store([]), tmp_path).protocol_count == 0
    card, claims = pd.read_csv(tmp_path / "scorecard.csv"), pd.read_csv(tmp_path / "claims.csv")
    released = "source,table,row,column,published,published_sd,ours,ours_sd,seeds,profile,verdict,note"
    assert ",".join(card) == f"{released},relative_error,informative"
    assert set(card[card["verdict"] != "not run"]["row"]) == {"toy2/baseline"}
    assert ",".join(claims) == "source,claim,evidence,holds,status,provisional,paper,full,quick"
    assert set(claims["holds"]) == {"not run"}
    assert set(claims["status"]) == {UNTESTED, "not tested"}
    assert claims["claim"].is_unique


def test_note_is_attached_only_to_the_runs_and_value_that_it_describes(monkeypatch):
    records = select_records(make_published_records(changes={"toy1/C=4": {"rec": 20.0}}, seed_count=2), "toy1/C=4")
    monkeypatch.setattr(scorecard, "read_notes", lambda: {(records[0].name, "rec", 20.0): "diverged"})
    retrained = replace(records[0], results={"rec": 21.0})
    notes = [build_scorecard(runs).at[("toy1/C=4", "rec"), "note"] for runs in (records[:1], records, [retrained])]
    assert notes == ["diverged", "cause unknown", "cause unknown"]


def test_every_note_names_recorded_runs():
    names = {name for run_names, _, _ in scorecard.read_notes() for name in run_names.split()}
    assert names <= {path.stem for path in get_bundled_directory("data").glob("runs/*.json")}


@pytest.mark.parametrize(("seed_count", "provisional"), [(2, "yes"), (3, "no")])
def test_published_numbers_replicate_every_claim(seed_count, provisional):
    table = evaluate_paper_claims(make_published_records(seed_count=seed_count))
    assert len(table) == 27
    assert set(table["status"]) == {"replicates"}
    assert set(table["provisional"]) == {provisional}


def test_one_row_with_fewer_seeds_makes_a_status_provisional():
    records = make_published_records(seed_count=3)
    records = [record for record in records if record.row != "C=64" or record.seed == 0]
    assert evaluate_paper_claims(records).at[NOUNS, "provisional"] == "yes"


def test_verdict_never_mixes_profiles():
    protocol = select_records(make_published_records(), "toy2/C=4", "toy2/C=16")
    table = evaluate_paper_claims([*protocol, *make_published_records("full")])
    assert set(table["status"]) == {UNTESTED}
    assert table.loc[NOUNS, ["holds", "paper", "full"]].tolist() == ["yes", "not run", "yes"]


def test_claim_on_natural_text_rests_on_the_complete_protocol_tables():
    protocol = select_records(make_published_records(changes={"cbt16/C=3": {"kl": 9}}), "cbt64/C", "cbt16/C=3")
    quick = make_published_records("quick", seed_count=3, changes={"wiki/C=3": {"kl": 9}})
    row = evaluate_paper_claims([*protocol, *quick]).loc[KL_ON_TEXT]
    assert row[["status", "provisional", "quick"]].tolist() == ["replicates", "yes", "no"]
    assert row["evidence"].endswith("[paper, 1 seed; rests on cbt64; not tested on cbt16, wiki]")


@pytest.mark.parametrize(
    ("row", "change", "failing"),
    [
        ("toy1/C=4", {"kl": 4.4}, "KL lands on C, on toy 1"),
        ("toy2/C=16", {"rec": 13}, "latent space is full, on toy 2"),
        ("wiki/C=50", {"signal_dimensions": 8}, "grow with C, on natural text"),
        ("toy2/C=8", {"signal": [2]}, "active units, on toy 2"),
        ("cbt16/C=3", {"bleu2_signal": 7}, "Masking"),
        ("cbt16/C=3", {"rec_signal": 63}, "Masking"),
        ("cbt64/C=15", {"changed_by_dropping": {"0": 80, "1": 25}}, "active but not signal"),
        ("cbt64/C=15", {"changed_by_dropping": {"0": 45, "1": 5}}, "Dropping a signal"),
        ("toy1/C=8", {"iphr": [0.5, 0.4, 0.3, 0.1, 0.1, 0.3, 0.5, 0.6]}, "kept best, on toy 1"),
        ("toy1/C=16", {"rule": 99.9}, "The rule"),
        ("toy2/C=64", {"structure_match": 90}, "Structure match"),
        ("toy2/C=8", {"n.": 20}, "Nouns"),
        ("toy2/C=16", {"adj.": 90}, "Adjectives"),
        ("toy2/C=4", {"separation": [[0.8, 1], [1, 1], [1, 1]]}, "single dimension"),
        ("toy2/AE", {"rec": 0.15}, "than the autoencoder"),
        ("snli/WAE-S λ=0", {"median_sigma": 0.3}, "σ collapses"),
        ("snli/WAE-S λ=0.01", {"median_sigma": 0.05}, "σ collapses"),
        ("snli/WAE-D λ=3", {"bleu4": 70}, "like the DAE"),
        ("snli_perplexity/WAE-D λ=3", {"ppl": 150}, "like the VAE"),
        ("dailydialog/DED", {"dist2": 0.4}, "most diverse"),
        ("dailydialog/VED", {"bleu4": 0.7}, "all five"),
    ],
)
def test_one_contrary_number_fails_its_claim_and_no_other(row, change, failing):
    table = evaluate_paper_claims(make_published_records(changes={row: change}))
    (text,) = table.query("status != 'replicates'").index
    assert failing in text
    assert table.at[text, "status"] == "does not replicate"


def test_claim_about_units_that_do_not_exist_is_untested():
    table = evaluate_paper_claims(make_published_records(changes={"cbt64/C=15": {"changed_by_dropping": {"0": 80}}}))
    (text,) = table.query("holds == 'not testable' and status == @UNTESTED").index
    assert "active but not signal" in text


def test_own_claims_are_decided_at_full_and_never_replicate():
    table = evaluate_claims(RunStore()).query("source == 'vaetext' and full != 'not run'")
    assert set(table["status"]) == {"supported", "not supported"}
    assert table["holds"].tolist() == table["full"].tolist()
