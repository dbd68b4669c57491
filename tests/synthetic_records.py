"""Records with chosen results, for the tests of the scorecard, the claims and the notebooks' access to runs."""

from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.record import Results
from vaetext.experiments.record_file import CorpusSummary, RunRecord
from vaetext.experiments.store import RunStore
from vaetext.report import tables

PUBLISHED = tables.load_published().to_dict("records")


def make_record(name, profile, results, seed=0, budget=1, corpus_note=""):
    (run,) = plan_runs([name], profile, 1, budget)
    return RunRecord(
        name=f"{name}-{profile}-{seed}",
        experiment=run.experiment,
        profile=profile,
        seed=seed,
        budget=budget,
        settings=run.settings,
        row=run.label,
        version=1,
        corpus=CorpusSummary(run.corpus, "", corpus_note, 0),
        weight_count=0,
        results=results,
        history=[],
        seconds={},
        made_with={},
    )


def make_store(shipped, local=()):
    return RunStore(local, lambda experiment, profile: Results.from_records(shipped, experiment, profile))


def make_published_records(profile="paper", seed_count=1, changes=(), corpus_notes=(), budget=1):
    """Return records that hold the published numbers, and agree with the papers where they print none."""
    results_by_row = {"dailydialog_baselines/baselines": {"test_set": {}}}
    for cell in PUBLISHED:
        row, column = cell["row"], cell["column"]
        if row == "test set":
            results_by_row["dailydialog_baselines/baselines"]["test_set"][column] = 1.0
        elif row != "baseline":
            experiment = tables.get_measuring_experiment(cell["experiment"], row, column)
            results_by_row.setdefault(f"{experiment}/{row}", {})[column] = cell["published"]
    for results in results_by_row.values():
        results |= {"signal": [0], "active": [0, 1], "changed_by_dropping": {"0": 80, "1": 5}, "median_sigma": 0.5}
        results |= {"iphr": [0.9, 0.6, 0.4, 0.2, 0.1, 0.1, 0.1, 0.2], "separation": [[0.95, 0.4, 0.95]] * 3}
        results.setdefault("signal_dimensions", 2)
    results_by_row["snli/WAE-S λ=0"]["median_sigma"] = 0.01
    for name, change in dict(changes).items():
        results_by_row[name] |= change

    records = []
    for name, results in results_by_row.items():
        corpus_note = dict(corpus_notes).get(name.partition("/")[0], "")
        records += [make_record(name, profile, results, seed, budget, corpus_note) for seed in range(seed_count)]
    return records
