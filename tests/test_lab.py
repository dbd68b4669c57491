"""What a notebook gets from its Lab."""

import io
from dataclasses import replace

import nbformat
import pandas as pd
import papermill
import pytest
import torch
from PIL import Image
from synthetic_records import make_published_records, make_store

from vaetext import lab as lab_module
from vaetext.experiments import record
from vaetext.experiments.record_file import write_record
from vaetext.lab import Lab
from vaetext.report import plots, render, tables


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    lab = Lab({"profile": "smoke", "out": tmp_path_factory.mktemp("lab"), "seeds": 2, "device": "cpu"})
    return lab, lab.results("toy1")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"profile": "full_results"}, "Unknown profile 'full_results'"),
        *[({"seeds": seeds}, "seeds is") for seeds in (0, -1, 1.5, "0,1", True)],
        *[({"budget": budget}, "budget is") for budget in (0, -1, float("nan"), float("inf"), "half", None)],
        ({"device": "cuda:99"}, "absent"),
        ({"_ih": ["", "profile = 'recorded'\nout = None", "# Parameters\nout = 'x'\nprofil = 'quick'"]}, "'profil'"),
    ],
)
def test_lab_rejects_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        Lab(parameters)


def test_text_parameter_turns_recorded_into_quick():
    assert Lab({"text": "mine.txt", "results": 3}).profile == "quick"
    assert Lab({"text": "mine.txt", "profile": "smoke"}).profile == "smoke"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["text = None\nprofile = 'recorded'", "# Parameters\ntext = 'mine.txt'"], "quick"),
        (["profile = 'recorded'", "text = 'a sentence'"], "recorded"),
    ],
)
def test_text_is_a_parameter_only_if_the_parameters_cell_declares_it(cells, expected):
    assert Lab({"_ih": cells, "profile": "recorded", "text": "mine.txt"}).profile == expected


@pytest.mark.parametrize(("missing_row", "expected"), [("AE", "paper"), ("C=50", "quick")])
def test_protocol_is_selected_once_it_has_every_kl_target(missing_row, expected):
    protocol = [run for run in make_published_records() if run.row != missing_row]
    store = make_store([*protocol, *make_published_records("quick", seed_count=3)])
    assert store.select_shipped_results("cbt64").profile == expected


def test_caption_names_rows_without_a_protocol_run(monkeypatch):
    shown = []
    monkeypatch.setattr(lab_module, "display", lambda frame: shown.append(render.format_html(frame)))
    records = [*make_published_records(), *make_published_records("quick")]
    complete = record.Results.from_records(records, "toy2", "paper")
    partial = record.Results("toy2", "paper", complete.records[:-2])
    quick = record.Results.from_records(records, "toy2", "quick")
    for profiles in ([complete, quick], [partial, quick], [quick]):
        Lab({}).table(tables.compare_with_published(13, *profiles))
    assert "<caption" not in shown[0]
    assert "protocol for toy2 (C=64, AE)" in shown[1]
    assert "protocol for toy2 (any row)" in shown[2]


def test_default_output_directory_is_in_checkout_root_or_working_directory(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert Lab({}).out == tmp_path / "notebooks" / "output"
    (tmp_path / "vaetext").mkdir()
    (tmp_path / "vaetext" / "lab.py").touch()
    assert Lab({}).out == tmp_path / "output"


def test_results_reuses_finished_runs(trained, monkeypatch, capsys):
    lab, results = trained
    monkeypatch.setattr(lab_module, "run_all", None)
    experiment_results, row = lab.results("toy1", "toy1/C=4")
    assert (
        experiment_results == results
        and len(experiment_results.records) == 12
        and row.records == experiment_results.get_records("C=4")
    )
    assert capsys.readouterr().out.startswith("toy1: trained here, profile smoke, 2 seeds, corpus: small sample")


def test_results_excludes_runs_with_another_budget(trained):
    lab, results = trained
    (other,) = Lab({"profile": "smoke", "out": lab.out, "budget": 0.5}).results("toy1/C=4").records
    assert other.budget == 0.5 and lab.results("toy1") == results


def test_load_model_selects_the_lowest_validation_loss(trained):
    lab, results = trained
    model = lab.load_model("toy1/C=4")
    assert model.history[-1]["rec"] == min(run.history[-1]["rec"] for run in results.get_records("C=4"))
    assert model.history == lab.get_best_record("toy1/C=4").history
    assert {weight.dtype for weight in model.network.parameters()} == {torch.float32}


def write_shipped_record(data_directory, run, profile, **changes):
    name = run.name.replace("smoke", profile)
    write_record(data_directory / "runs" / f"{name}.json", replace(run, profile=profile, name=name, **changes))


def test_recorded_reads_one_profile_per_name_and_trains_nothing(trained, tmp_path, monkeypatch):
    for run in trained[1].records:
        for profile in ["full", "paper"] if run.row == "C=4" else ["full"]:
            write_shipped_record(tmp_path, run, profile)
    monkeypatch.setattr(record, "get_bundled_directory", lambda _: tmp_path)
    lab = Lab({"out": tmp_path / "out"})
    paper, full_results = lab.add_recorded_profiles(lab.results("toy1"))
    assert (full_results.profile, len(full_results.records), paper.rows) == ("full", 12, ["C=4"])
    assert lab.results("toy1/C=4") == paper
    assert lab.results("toy1/C=4", recorded_profile="full").records == full_results.get_records("C=4")
    assert not lab.out.exists()
    with pytest.raises(LookupError, match="toy1 at profile 'paper'"):
        lab.results("toy1", recorded_profile="paper")
    with pytest.raises(LookupError, match="toy2"):
        lab.results("toy2")
    with pytest.raises(ValueError, match="opens no corpus"):
        lab.load_corpus("cbt")


def test_results_reports_collapse_unless_kl_target_is_zero(trained, tmp_path, monkeypatch, capsys):
    for run in trained[1].records:
        results = run.results | {"active_units": 0 if run.row in ("collapse", "C=8") else 3}
        write_shipped_record(tmp_path, run, "quick", results=results, budget=0.5 if run.seed else 1)
    monkeypatch.setattr(record, "get_bundled_directory", lambda _: tmp_path)
    Lab({}).results("toy1")
    output = capsys.readouterr().out
    assert "in some run: C=8. Try a larger budget." in output and "budget 0.5 and 1" in output
    Lab({}).results("toy1/C=4")
    assert "Collapsed" not in capsys.readouterr().out


def test_table_is_rounded_and_figure_is_a_palette_png_without_mathtext(tmp_path):
    lab = Lab({"out": tmp_path})
    lab.table(pd.DataFrame({"loss": [1 / 3, -1e-9]}, ["a", "b"]), "chapter/table")
    assert (tmp_path / "figures/chapter/table.csv").read_bytes() == b",loss\na,0.33\nb,0.0\n"
    figure, (axes,) = plots.create_panels()
    axes.semilogy([1, 10, 1000])
    axes.set_title(r"costs $5 \nothing or $6")  # as mathematics this would not even parse
    lab.figure(figure, "chapter/figure")
    image = (tmp_path / "figures/chapter/figure.png").read_bytes()
    assert Image.open(io.BytesIO(image)).mode == "P" and len(image) < 40_000
    assert "100" in [label.get_text() for label in axes.get_yticklabels()]


def test_kernel_clears_progress_and_rejects_unknown_parameter(tmp_path):
    bar = """
from tqdm import tqdm
from vaetext.lab import Lab
from vaetext.report.progress import Progress
with Progress() as file:
    for _ in tqdm(range(300), file=file, mininterval=0, miniters=1):
        pass
assert file.handle
"""
    cells = [nbformat.v4.new_code_cell(code) for code in ("profile = 'recorded'", bar, "Lab(globals())")]
    cells[0].metadata["tags"] = ["parameters"]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "in.ipynb")
    with pytest.raises(papermill.PapermillExecutionError, match="Unknown parameter 'profil'"):
        papermill.execute_notebook(tmp_path / "in.ipynb", tmp_path / "out.ipynb", {"profil": "x"}, progress_bar=False)
    (saved,) = [cell.outputs for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells if cell.source == bar]
    assert [output["data"] for output in saved] == [{"text/plain": ""}]
