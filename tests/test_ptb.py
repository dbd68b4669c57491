"""docs/defaults.md agrees with the `ptb` experiment and its record."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np

from vaetext import KLTarget
from vaetext.corpora import Corpus, Sentences, Vocabulary
from vaetext.experiments import ptb
from vaetext.experiments.record_file import read_record
from vaetext.files import get_bundled_directory
from vaetext.fitting import plan_fit

PAGE = (Path(__file__).parents[1] / "docs" / "defaults.md").read_text(encoding="utf-8")


def test_documented_call_has_the_experiments_settings():
    sentences = Sentences(np.ones((42_068, 1)), Vocabulary(map(str, range(9_998))))
    fit = Mock()
    package = SimpleNamespace(fit=fit, KLTarget=KLTarget, corpus=lambda name: Corpus(name, *[sentences] * 3))
    exec(re.search(r"```py\n(.*?)```", PAGE, re.DOTALL)[1], {"vaetext": package})
    plan = plan_fit(*fit.call_args.args, **fit.call_args.kwargs)
    assert (plan.objective, plan.architecture, plan.config) == (ptb.OBJECTIVE, ptb.ARCHITECTURE, ptb.RECIPE)


def test_documented_table_has_the_published_and_the_recorded_numbers():
    data_directory = get_bundled_directory("data")
    for line in (data_directory / "published" / "ptb.csv").read_text().splitlines()[1:]:
        assert f"| {line.replace(',', ' | ')} |".replace("  ", " ") in PAGE
    for path in data_directory.glob("runs/ptb-*.json"):
        record = read_record(path)
        scores = [f"{record.results[name]:.2f}" for name in ("ppl_iw", "nll_elbo", "kl", "mutual_information")]
        assert f"`{record.profile}`, seed {record.seed} | {' | '.join(scores)} |" in PAGE
