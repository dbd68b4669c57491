"""The commands on a user's own text."""

import inspect
import io
import os
import re
import shlex
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

import vaetext
from vaetext import cli, command_io, commands
from vaetext.corpora import own_corpus, village
from vaetext.spreadsheets import escape_formula

pytestmark = pytest.mark.filterwarnings("ignore::vaetext.fitting.CollapseWarning")
LINES = village.sentences()[:60]
TINY_OPTIONS = "--hidden 8 --latent 2 --epochs 1 --device cpu"


@pytest.fixture(scope="module")
def model():
    return vaetext.fit(LINES, hidden=8, latent=2, epochs=1, device="cpu", quiet=True)


@pytest.fixture
def run_command(monkeypatch, capsys, tmp_path, model):
    """Run a command line beside `tiny/`, lines.txt and reviews.csv. Returns stdout and stderr, or raises SystemExit."""

    def run(command_line, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["vaetext", *shlex.split(command_line)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        if exit_info.value.code:
            raise exit_info.value
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    model.save("tiny")
    Path("lines.txt").write_text("\n".join(LINES))
    pd.DataFrame({"text": LINES, "stars": [1, 5] * 30}).to_csv("reviews.csv", index=False)
    return run


def parse_csv(content, **options):
    return pd.read_csv(io.StringIO(content), index_col=0, **options)


def test_documented_command_lines_run(run_command):
    Path("train.txt").write_text("\n".join(LINES))
    Path("new.txt").write_text("\n".join(village.sentences()[60:65]))
    page = (Path(__file__).parents[1] / "docs/commands.md").read_text(encoding="utf-8")
    command_lines = re.findall(r'^(?:echo "(.*)" \| )?vaetext (.*)', page, re.MULTILINE)
    assert len(command_lines) == sum(block.count("\n") for block in re.findall("```sh\n(.*?)```", page, re.DOTALL))
    for stdin, command_line in command_lines:
        assert run_command(command_line, stdin).out or "--out" in command_line
    assert list(pd.read_csv("latent.csv"))[:4] == ["index", "text", "label", "mean_0"]
    assert vaetext.load("subword_model").objective.c == 20


def test_fit_equals_the_api_and_prints_only_scores_to_stdout(run_command, model):
    output = run_command(f"fit - --column 0 --out new {TINY_OPTIONS}", Path("reviews.csv").read_text())
    assert vaetext.load("new").to_bytes() == model.to_bytes()
    assert np.allclose(parse_csv(output.out)["value"], model.evaluate(model.corpus.test), atol=1e-4, equal_nan=True)
    assert "60 lines read" in output.err
    with pytest.raises(SystemExit, match="Choose another --out"):
        run_command(f"fit lines.txt --out new {TINY_OPTIONS} --seed 1")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", {}),
        ("--no-lowercase --no-header --seed 0", {"lowercase": False, "header": False, "seed": 0}),
        (r"--column q --column -1 --delimiter '\t'", {"column": ("q", -1), "delimiter": "\t"}),
        ("--pretrained", {"pretrained": True}),
        ("--initial-model tiny", {"initial_model": Path("tiny")}),
        ("--objective Autoencoder", {"objective": vaetext.Autoencoder()}),
        ("--objective 'vaetext.KLTarget(5, ramp=.5)'", {"objective": vaetext.KLTarget(5, ramp=0.5)}),
    ],
)
def test_fit_passes_only_the_given_options(run_command, monkeypatch, model, arguments, expected):
    calls = []
    monkeypatch.setattr("vaetext.fitting.fit", lambda text, **options: calls.append(options) or model)
    run_command(f"fit lines.txt --out new {arguments}")
    assert calls == [{"out": Path("new")} | expected]


def test_fit_takes_every_option_of_own_corpus():
    option_names = {parameter.name for parameter in typer.main.get_command(cli.app).commands["fit"].params}
    assert set(inspect.signature(own_corpus).parameters) <= option_names


def test_encode_keeps_every_row_with_its_text_and_label(run_command, monkeypatch, model):
    monkeypatch.setattr(commands, "CHUNK_SIZE", 2)
    texts = [LINES[0], LINES[0], "", "the " * 10_001 + "end", "the " * 100 + "end", 'Café, "two"\nlines', "NA"]
    labels = ["007", "", "1.50", "-1", "+1", "12345678901234567890", "7"]
    pd.DataFrame({"id": labels, "text": texts}).to_csv("table.csv", index=False)
    output = run_command("encode tiny table.csv --column text --label id --logvar")
    assert output.out.startswith("\ufeffindex,text,label,mean_0,mean_1,logvar_0,logvar_1\r\n")
    assert "2 row(s) have empty results" in output.err
    cells = parse_csv(output.out, dtype=str, na_filter=False)
    assert (list(cells.index), list(cells["text"]), list(cells["label"])) == (list("0123456"), texts, labels)
    vectors = parse_csv(output.out).iloc[:, 2:].dropna()
    assert list(vectors.index) == [0, 1, 4, 5, 6]
    assert np.allclose(vectors, np.hstack(model.encode([texts[index] for index in vectors.index])), atol=1e-5)


def test_sample_reconstruct_and_evaluate_equal_the_api(run_command, model):
    samples = model.sample(3, seed=2, top_k=5)
    assert run_command("sample tiny --count 3 --seed 2 --top-k 5").out.splitlines() == samples
    run_command("sample tiny --count 3 --seed 2 --top-k 5 --out samples.csv")
    assert list(pd.read_csv("samples.csv", na_filter=False)["text"]) == samples
    rows = parse_csv(run_command("reconstruct tiny --segment --beam 2", " ".join(LINES[:3])).out)
    assert (list(rows.index), list(rows["reconstruction"])) == ([0, 0, 0], model.reconstruct(LINES[:3], beam=2))
    scores = parse_csv(
        run_command("evaluate tiny reviews.csv --column text --samples 2 --iw-sentences 9 --seed 1").out
    )["value"]
    assert np.allclose(scores, model.evaluate(LINES, samples=2, seed=1, iw_sentences=9), atol=1e-4, equal_nan=True)


def test_named_pipe_is_read(run_command):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=("\n".join(LINES),), daemon=True).start()
    assert run_command("encode tiny pipe").out == run_command("encode tiny lines.txt").out


def test_formulas_are_escaped_unless_raw(run_command):
    texts = ["=1+1", "@SUM(A1)", "-2+3", " +A1", "'=x", "＝1", "-2.5", "'tis = it"]
    escaped = [*(f"'{text}" for text in texts[:6]), *texts[6:]]
    stdin = pd.DataFrame({"a": texts, "b": texts}).to_json(orient="records", lines=True)
    for flag, expected in (("", escaped), ("--raw", texts)):
        output = run_command(f"reconstruct tiny --column a --label b {flag}", stdin).out
        assert output.startswith("\ufeff") == (not flag)
        assert list(parse_csv(output)["text"]) == list(parse_csv(output)["label"]) == expected


def test_json_ids_keep_every_digit(run_command):
    output = run_command("encode tiny --column text --label id", '{"text": "a", "id": 9007199254740993}\n{"text": "b"}')
    assert list(parse_csv(output.out, dtype=str, na_filter=False)["label"]) == ["9007199254740993", ""]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("'=-+@ \t\r1a", max_size=4))
def test_escaping_is_safe_and_reversible(text):
    escaped = escape_formula(text)
    assert not escaped.lstrip().startswith(tuple("=+-@")) or float(escaped)
    assert re.sub(r"^'(?='*\s*[-+=@])", "", escaped) == text


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("encode tiny lines.txt --out reviews.csv", "exists. Pass --force"),
        ("encode tiny lines.txt --out ./tiny/../lines.txt --force", "is an input"),
        ("sample tiny --out tiny/model.safetensors --force", "name of a model's file"),
        ("reconstruct tiny lines.txt --beam 0 --out reviews.csv --force", "beam must be"),
        ("fit lines.txt --out tiny", "holds a model.*Choose another --out"),
        ("fit reviews.csv --out new", "Pass --column, .* pass --format lines"),
        ("fit lines.txt --out new --objective VAE", "one of .*KLTarget"),
        ("fit lines.txt --out new --objective KLTarget", "missing .* 'c'"),
        ("fit lines.txt --out new --objective 'ELBO(print(1))'", "needs the form"),
        ("evaluate tiny reviews.csv --column body", "--column body matches 0 columns"),
        ("encode tiny", "^Error: stdin is empty"),
        ("sample .", "no saved model"),
    ],
)
def test_invalid_command_names_the_cause_and_changes_no_file(run_command, command_line, message):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "lock"}

    files = read_files()
    with pytest.raises(SystemExit, match=message):
        run_command(command_line)
    assert read_files() == files


def test_keywords_are_translated_outside_excerpts():
    message = "The row 'label=1' isn't one. Pass header=False, max_words=9 or objective=vaetext.ELBO(beta=0.1)."
    expected = "The row 'label=1' isn't one. Pass --no-header, --max-words 9 or --objective 'ELBO(beta=0.1)'."
    assert command_io.translate_keywords(message, ("label", "header", "max_words", "objective")) == expected
