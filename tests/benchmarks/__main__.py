"""`make bench`: vaetext against plain PyTorch, on the GPU if there is one. Use an otherwise idle machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import torch

import vaetext
from tests.benchmarks import baseline
from tests.benchmarks.throughput import (
    CORE_COUNT,
    DEVICE,
    ON_GPU,
    create_run_network,
    measure_plain,
    measure_vaetext,
    read_clock,
)
from vaetext import inference
from vaetext.experiments.catalogue import plan_runs
from vaetext.experiments.grid import EvaluationContext
from vaetext.experiments.record import load_recorded_results, load_shipped_model
from vaetext.fitting import CollapseWarning
from vaetext.report.tables import load_published
from vaetext.training.devices import get_autocast_dtype

TOYS = ["toy1", "toy2"]
NATURAL_CORPORA = ["cbt", "wiki", "snli", "dailydialog"]
ROWS = {"toy1": "toy1/C=16", "toy2": "toy2/C=16", "cbt": "cbt64/C=15", "wiki": "wiki/C=15"}
TABLES = {"toy1": 8, "toy2": 13, "cbt": 2}  # the published table of each row that has a shipped model


def time_call(function, *arguments, **options):
    start = read_clock()
    function(*arguments, **options)
    return read_clock() - start


def select_rows(corpora, supported=ROWS):
    return {name: ROWS[name] for name in corpora if name in supported}


def format_rates(row, plain, ours):
    return row, f"{plain:,.0f} plain", f"{ours:,.0f} ours", f"{ours / plain:.1f}x"


def benchmark_protocol(corpora):
    """Sentences trained per second over a grid, when we too follow the authors' protocol (`paper`)."""
    for row in select_rows(corpora).values():
        yield format_rates(row, measure_plain(row), measure_vaetext(row, "paper"))


def benchmark_training(corpora):
    """Sentences trained per second over a grid at `full`, which has the published sizes."""
    for row in select_rows(corpora).values():
        yield format_rates(row, measure_plain(row), measure_vaetext(row, "full"))


def count_matrix_weights(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters() if weight.dim() == 2)


def benchmark_arithmetic(corpora):
    """GFLOP/s of the dense model on real tokens in training at `paper`, against a large float32 matrix product."""
    size = 8192 if ON_GPU else 2048
    square = torch.randn(size, size, device=DEVICE)
    peak = 2 * size**3 / min(time_call(torch.mm, square, square) for _ in range(8)) / 1e9
    for row in select_rows(corpora).values():
        run, network = create_run_network(row, "paper")
        tokens_per_second = (run.open_corpus().train.lengths.mean() + 1) * measure_vaetext(row, "paper")
        weight_count = count_matrix_weights(network.encoder, network.decoder, network.softmax)
        ours = 6 * weight_count * tokens_per_second / 1e9  # 2 per weight forward, and 4 backward
        yield row, f"{peak:,.0f} product", f"{ours:,.0f} ours", f"{ours / peak:.0%}"


def count_required_sentences(row, target_loss):
    """The sentences after which the authors' protocol reaches `target_loss`, and a qualifier if it was not measured."""
    runs = load_recorded_results(row, "paper").records
    if not runs:  # their rule never stops before epoch 4
        return 4 * len(plan_runs([row], "paper")[0].open_corpus().train), "assumed "
    history = runs[0].history
    gap = history[-1]["rec"] - runs[0].results["rec"]  # the history holds validation losses
    reached = [entry for entry in history if entry["rec"] - gap <= target_loss]
    return (reached[0]["sentences"], "") if reached else (history[-1]["sentences"], "over ")


def benchmark_target(corpora):
    """Seconds per run of a grid to reach the published loss: recorded sentences over today's throughput."""
    for name, row in select_rows(corpora, TABLES).items():
        numbers = load_published(TABLES[name]).set_index(["experiment", "row", "column"])
        target_loss = numbers.loc[(*row.split("/"), "rec"), "published"]
        quick = load_recorded_results(row, "quick").records[0]
        if quick.results["rec"] > target_loss:
            yield row, f"the recorded quick run ends at {quick.results['rec']:.2f}, above {target_loss}"
            continue
        required, qualifier = count_required_sentences(row, target_loss)
        plain = required / measure_plain(row)
        ours = quick.history[-1]["sentences"] / measure_vaetext(row, "quick")
        yield row, f"{plain:,.0f} plain ({qualifier}{required / 1e6:.1f}M)", f"{ours:,.1f} ours", f"{plain / ours:.1f}x"


def load_model(row):
    model = load_shipped_model(row)
    model.network.to(DEVICE)
    return model


def reconstruct_with_baseline(plain, sentences, steps):
    return [plain.reconstruct(ids, steps) for ids in baseline.iterate_batches(sentences, DEVICE, shuffle=False)]


def reconstruct_ids(model, sentences):
    return model.decode_ids(inference.encode_split(model.network, sentences).mean)


def benchmark_decoding(corpora):
    """Sentences per second encoded and greedily decoded by a shipped model, and by a plain model of its sizes."""
    for name, row in select_rows(corpora, TABLES).items():
        model = load_model(row)
        sizes, steps = model.network.architecture, model.max_length + 1
        plain = baseline.PlainVAE(len(model.vocabulary), sizes.embedding, sizes.decoder_size, sizes.latent).to(DEVICE)
        test = vaetext.corpus(name).test[: 100_000 if name in TOYS or ON_GPU else 4096]
        reconstruct_with_baseline(plain, test[:512], steps)
        reconstruct_ids(model, test[:512])
        plain_seconds = time_call(reconstruct_with_baseline, plain, test, steps)
        yield format_rates(row, len(test) / plain_seconds, len(test) / time_call(reconstruct_ids, model, test))


def benchmark_measuring(corpora):
    """Seconds to measure a finished toy run on its whole test set, on one thread as a worker does."""
    for row in select_rows(corpora, TOYS).values():
        run = plan_runs([row], "full")[0]
        context = EvaluationContext(load_model(row), run.open_corpus(), {}, run)
        torch.set_num_threads(1)
        seconds = time_call(run.row.measure, context)
        torch.set_num_threads(CORE_COUNT)
        yield row, f"{seconds:.1f}"


def benchmark_opening(corpora):
    """Seconds to build or open each corpus in a new process, and to import the package."""
    statements = {name: f"import vaetext; vaetext.corpus({name!r})" for name in corpora}
    for name in corpora:
        vaetext.corpus(name)  # prepares it, the first time
    for name, statement in (statements | {"import vaetext": "import vaetext"}).items():
        yield name, f"{time_call(subprocess.run, [sys.executable, '-c', statement], check=True):.2f}"


def benchmark_commands(_corpora):
    """Seconds for commands that leave the checkout alone. The second `train` finds its runs finished."""
    lines = ["--help", "train toy1 --profile smoke", "train toy1 --profile smoke", "reproduce 03 --profile recorded"]
    with tempfile.TemporaryDirectory() as directory:
        for line in lines:
            command = [sys.executable, "-m", "vaetext", *line.split()]
            yield line, f"{time_call(subprocess.run, command, cwd=directory, check=True, capture_output=True):.2f}"


def benchmark_calls(_corpora):
    """Seconds for each public call on 1, 1,000 and 100,000 toy 2 sentences, given as strings."""
    model = load_model(ROWS["toy2"])
    train = vaetext.corpus("toy2").train
    texts = [list(train[np.arange(count)]) for count in (1, 1000, 100_000)]
    calls = {
        "encode": model.encode,
        "decode": lambda text: model.decode(torch.randn(len(text), model.latent)),
        "reconstruct": model.reconstruct,
        "sample, top_p=0.9": lambda text: model.sample(len(text), top_p=0.9),
        "neighbours": lambda text: model.neighbours(text[0], text),
        "evaluate": model.evaluate,
    }
    model.evaluate(texts[0])  # loads the kernels and pandas
    for name, call in calls.items():
        yield name, *(f"{time_call(call, text):.3f}" for text in texts)
    yield "reconstruct, beam=5", *(f"{time_call(model.reconstruct, text, beam=5):.3f}" for text in texts[:2])
    options = {"embedding": 16, "hidden": 128, "latent": 16, "epochs": 0.1, "device": DEVICE, "quiet": True}
    warnings.simplefilter("ignore", CollapseWarning)  # so short a run learns nothing
    yield "fit, a tenth of an epoch", "-", *(f"{time_call(vaetext.fit, text, **options):.3f}" for text in texts[1:])
    with tempfile.TemporaryDirectory() as directory:
        yield "save, load", f"{time_call(model.save, directory):.3f}", f"{time_call(vaetext.load, directory):.3f}"


SECTIONS = {
    "protocol": benchmark_protocol,
    "training": benchmark_training,
    "arithmetic": benchmark_arithmetic,
    "target": benchmark_target,
    "decoding": benchmark_decoding,
    "measuring": benchmark_measuring,
    "opening": benchmark_opening,
    "commands": benchmark_commands,
    "calls": benchmark_calls,
}


def main():
    available = TOYS + NATURAL_CORPORA if os.environ.get("VAETEXT_DATA") else TOYS  # the benchmark never downloads
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--corpus", nargs="+", choices=available, default=available, help="VAETEXT_DATA adds choices")
    arguments = parser.parse_args()
    hardware = torch.cuda.get_device_name() if ON_GPU else f"{CORE_COUNT} CPU cores"
    print(f"{hardware}, {get_autocast_dtype(DEVICE)}, torch {torch.__version__}, {time.strftime('%Y-%m-%d')}")
    for name in arguments.sections or SECTIONS:
        print(f"\n{SECTIONS[name].__doc__}", flush=True)
        for cells in SECTIONS[name](arguments.corpus):
            print("".join(f"  {cell:<26}" for cell in cells).rstrip(), flush=True)


if __name__ == "__main__":
    main()
