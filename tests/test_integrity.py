"""Files that vaetext did not write are kept, damage is named, and no result is reused for other settings."""

import hashlib
import json
import random
import re
import shutil
from dataclasses import dataclass, replace

import pytest
import safetensors.torch
import torch
from small_runs import small_run
from synthetic_records import make_record
from test_formats import FIXTURES, fit_fixture

import vaetext
from vaetext import fitting, storage, warm_start
from vaetext.experiments import record
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.record_file import read_record, write_record
from vaetext.experiments.runner import find_missing_runs, train_group
from vaetext.experiments.store import RunStore
from vaetext.objectives import KLTarget
from vaetext.storage import CHECKPOINT_FILE, FIT_SETTINGS_FILE, MODEL_FILE, RECORD_FILE
from vaetext.training.checkpoint import restore_checkpoint, save_checkpoint

CPU = torch.device("cpu")
RUN = small_run(steps=16)
FOREIGN_WEIGHTS = safetensors.torch.save({"weight": torch.ones(3)}, {"format": "pt"})
PROGRESS = [3, 1.5, [{"step": 0, "rec": 9.0}, {"step": 2, "rec": 8.0}]]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def flip_bits(content, count):
    """Yield `count` copies of `content`, each with one bit flipped."""
    for index in random.Random(0).sample(range(len(content)), count):
        yield content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :]


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(FIXTURES / "run_finished", tmp_path / "runs") / RUN.name


@pytest.mark.parametrize("content", [FOREIGN_WEIGHTS, b"notes"], ids=["safetensors", "text"])
def test_save_keeps_a_foreign_model_file(content, tmp_path):
    (tmp_path / MODEL_FILE).write_bytes(content)
    with pytest.raises(FileExistsError, match=MODEL_FILE):
        vaetext.load(FIXTURES / "fit_finished").save(tmp_path)
    assert read_files(tmp_path) == {tmp_path / MODEL_FILE: content}


def test_save_rejects_the_directory_of_a_stopped_run(tmp_path):
    directory = shutil.copytree(FIXTURES / "run_stopped" / RUN.name, tmp_path / "run")
    with pytest.raises(FileExistsError, match="another model"):
        vaetext.load(FIXTURES / "fit_finished").save(directory)


@pytest.mark.parametrize("name", [MODEL_FILE, CHECKPOINT_FILE, FIT_SETTINGS_FILE, "lock"])
@pytest.mark.parametrize("content", [FOREIGN_WEIGHTS, b'{"seed": 1}'], ids=["safetensors", "json"])
def test_fit_keeps_foreign_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises((FileExistsError, ValueError), match=re.escape(str(tmp_path))):
        fit_fixture(tmp_path)
    assert (tmp_path / name).read_bytes() == content


def test_fit_deletes_only_its_own_temporary_files_and_checkpoint(tmp_path):
    directory = shutil.copytree(FIXTURES / "fit_finished", tmp_path / "fit")
    for name in (CHECKPOINT_FILE, f".{MODEL_FILE}.mine.part", f".{MODEL_FILE}.123.part"):
        (directory / name).write_bytes(FOREIGN_WEIGHTS)
    fit_fixture(directory)
    assert {path.name for path in directory.iterdir()} - {"lock"} == {
        MODEL_FILE,
        FIT_SETTINGS_FILE,
        CHECKPOINT_FILE,
        f".{MODEL_FILE}.mine.part",
    }


def test_fit_rejects_a_substituted_model(tmp_path):
    directory = shutil.copytree(FIXTURES / "fit_finished", tmp_path / "fit")
    shutil.copy(FIXTURES / "run_finished" / RUN.name / MODEL_FILE, directory)
    with pytest.raises(ValueError, match=f"{MODEL_FILE} is from another run"):
        fit_fixture(directory)


@dataclass(frozen=True)
class UserTarget(KLTarget):
    weight: float = 2.0


def test_fit_accepts_a_user_objective_stored_without_its_defaults(tmp_path):
    settings = json.loads((FIXTURES / "fit_finished" / FIT_SETTINGS_FILE).read_text())
    (tmp_path / FIT_SETTINGS_FILE).write_text(json.dumps(settings | {"objective": {"type": "UserTarget", "c": 1}}))
    (tmp_path / CHECKPOINT_FILE).touch()
    storage.register_fit_settings(tmp_path, settings | {"objective": fitting.serialize_config(UserTarget(1))})
    with pytest.raises(FileExistsError, match="objective"):
        storage.register_fit_settings(tmp_path, settings | {"objective": fitting.serialize_config(UserTarget(1, 0, 3))})


def test_start_hash_omits_the_defaults_of_a_user_objective():
    model = replace(vaetext.load(FIXTURES / "fit_finished"), objective=UserTarget(1))
    description = model.build_description() | {"objective": {"type": "UserTarget", "c": 1}}
    content = storage.serialize_model(description, model.network.state_dict(), torch.float32)
    assert warm_start.hash_model(model) == hashlib.sha256(content).hexdigest()[:12]


def test_any_checkpoint_damage_is_named(tmp_path):
    path, weights = tmp_path / CHECKPOINT_FILE, torch.arange(64.0)
    save_checkpoint(path, {"weight": weights}, PROGRESS)
    content, restored = path.read_bytes(), torch.zeros(64)
    for damaged in [b"", content[:-1], content[:-64] + bytes(64), *flip_bits(content, 200)]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{CHECKPOINT_FILE} is damaged"):
            restore_checkpoint(path, {"weight": restored})
    assert not restored.any()
    path.write_bytes(content)
    assert restore_checkpoint(path, {"weight": restored}) == tuple(PROGRESS)
    assert torch.equal(restored, weights)


@pytest.mark.parametrize(
    ("tensors", "progress"),
    [
        ({"weight": torch.ones(1)}, PROGRESS),
        ({"other": torch.ones(4)}, PROGRESS),
        ({"weight": torch.ones(4)}, [3, 1, []]),
    ],
)
def test_checkpoint_without_checksum_is_checked_for_structure(tensors, progress, tmp_path):
    safetensors.torch.save_file(tensors, tmp_path / CHECKPOINT_FILE, {"progress": json.dumps(progress)})
    with pytest.raises(ValueError, match=f"{CHECKPOINT_FILE} is damaged"):
        restore_checkpoint(tmp_path / CHECKPOINT_FILE, {"weight": torch.zeros(4)})


@pytest.mark.parametrize("name", [MODEL_FILE, RECORD_FILE])
@pytest.mark.parametrize("content", [b"", b"{}", b"[]", b'{"format": 1}', b'{"format": 1, "na'])
def test_damaged_file_of_a_finished_run_is_named(name, content, run_directory):
    (run_directory / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{RUN.name}/{name} is damaged"):
        find_missing_runs([RUN], run_directory.parent)


def test_any_record_damage_is_named(tmp_path):
    assert not train_group({RUN.name: RUN}, tmp_path, CPU)
    path = tmp_path / RUN.name / RECORD_FILE
    content, expected = path.read_bytes(), read_record(path)
    for damaged in flip_bits(content, 300):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=RECORD_FILE):
            read_record(path)
    path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert read_record(path) == expected


def test_files_of_another_run_are_not_reused(run_directory):
    other = replace(RUN, seed=1)
    shutil.copytree(run_directory, run_directory.with_name(other.name))
    with pytest.raises(ValueError, match="record of another run"):
        find_missing_runs([other], run_directory.parent)
    shutil.copy(FIXTURES / "fit_finished" / MODEL_FILE, run_directory)
    with pytest.raises(ValueError, match="from another run"):
        find_missing_runs([RUN], run_directory.parent)
    (run_directory / RECORD_FILE).unlink()
    assert "from another run" in train_group({RUN.name: RUN}, run_directory.parent, CPU)[RUN.name]


@pytest.mark.parametrize(("keep_best", "expected_seed"), [("", 1), ("loss", 0), ("+bleu2", 2)])
def test_best_ranks_seeds_by_the_kept_checkpoint(keep_best, expected_seed):
    records = []
    for seed, losses in enumerate([(0, 1, 8, 9), (0, 5, 7, 3), (0, 4, 2, 6)]):
        history = [{"rec": loss, "loss": loss, "bleu2": bleu} for loss, bleu in zip(losses, (9, 1, 3, 2), strict=True)]
        template = make_record("toy2/AE", "full", {}, seed)
        records.append(
            replace(template, history=history, settings={"recipe": {"type": "Recipe", "keep_best": keep_best}})
        )
    assert record.Results("toy2", "full", records).get_best_record("AE").seed == expected_seed


@pytest.fixture
def data(tmp_path, monkeypatch):
    """An empty record, which ships no weights."""
    monkeypatch.setattr(record, "get_bundled_directory", lambda name: tmp_path / name)
    monkeypatch.setattr(record, "SHIPPED", {})
    return tmp_path / "data"


def write_run_record(runs, profile, budget=1.0, **changes):
    """Write a record for a row of the grid, without a model file, and return the run's name."""
    (run,) = plan_runs(["remedies/AE"], profile, 1, budget)
    template = read_record(FIXTURES / "run_finished" / RUN.name / RECORD_FILE)
    values = {key: getattr(run, key) for key in ("name", "experiment", "profile", "budget", "settings")}
    write_record(runs / run.name / RECORD_FILE, replace(template, row=run.label, **(values | changes)))
    return run.name


@pytest.mark.parametrize("shortened_first", [False, True])
def test_shortened_run_never_displaces_a_complete_one(shortened_first, data, tmp_path):
    complete = write_run_record(tmp_path / "complete", "full")
    write_run_record(tmp_path / "shortened", "paper", 0.01)
    for directory in sorted(["complete", "shortened"], reverse=shortened_first):
        record.add_to_record(tmp_path / directory)
    assert len(list(data.glob("runs/*"))) == 1 + shortened_first
    store = RunStore()
    for results in (
        store.select_shipped_results("remedies/AE"),
        next(iter(store.get_ranked_results("remedies").values())),
    ):
        assert [each.name for each in results.records] == [complete]


def test_run_with_outdated_settings_is_skipped(data, tmp_path, capsys):
    name = write_run_record(tmp_path / "runs", "full", settings=RUN.settings)
    assert not record.add_to_record(tmp_path / "runs")
    assert f"Skipped {name}" in capsys.readouterr().out


def test_record_without_checksum_or_model_is_accepted_unless_its_weights_ship(data, tmp_path, monkeypatch):
    name = write_run_record(tmp_path / "runs", "paper")
    path = tmp_path / "runs" / name / RECORD_FILE
    path.write_text(json.dumps(read_record(path).to_stored() | {"format": 1}))
    with monkeypatch.context() as patch, pytest.raises(FileNotFoundError, match=name):
        patch.setattr(record, "SHIPPED", {"remedies/AE": "paper"})
        record.add_to_record(tmp_path / "runs")
    assert record.add_to_record(tmp_path / "runs") == [name]
    assert (data / "runs" / f"{name}.json").read_bytes() == path.read_bytes()


def test_record_removes_only_its_own_files_and_names_each(data, tmp_path, capsys):
    older = write_run_record(tmp_path / "first", "full", 0.5)
    record.add_to_record(tmp_path / "first")
    vaetext.load(FIXTURES / "fit_finished").save(data / "models" / "mine")
    (data / "models" / older).mkdir()
    for name in ("models/notes.txt", f"models/{older}/notes.txt", "runs/remedies-notes.json"):
        (data / name).write_text("notes")
    shutil.copy(data / "models" / "mine" / MODEL_FILE, data / "models" / older)
    before = read_files(data)
    write_run_record(tmp_path / "second", "full")
    record.add_to_record(tmp_path / "second")
    removed = before.keys() - read_files(data).keys()
    assert removed == {data / "runs" / f"{older}.json", data / "models" / older / MODEL_FILE}
    assert set(capsys.readouterr().out.splitlines()) == {f"Removed {path}" for path in removed}
    assert record.load_recorded_results("remedies", "full").rows == ["AE"]


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_fit_ignores_and_restores_the_callers_autograd_mode(context):
    def get_state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        return *modes, torch.get_rng_state().tolist()

    expected = fit_fixture(None)
    with context():
        state = get_state()
        model = fit_fixture(None)
        assert get_state() == state
    assert model.to_bytes() == expected.to_bytes()
