"""Fill a short GPU allocation in order of value: the CUDA tests, the runs that the record lacks, the benchmark.

Run it from the root of a source tree with the host's own Python; it needs no installation. The same command resumes.
"""

import argparse
import hashlib
import io
import os
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

from vaetext.experiments.priority import PRIORITY_TIERS
from vaetext.files import write_atomically

STAGES = ("tests", "train", "benchmark")
SOURCE_ROOT = Path(__file__).parents[1]
ARCHIVE_HEADERS = {"comment": "vaetext results"}  # marks an archive that a later call may replace
ARCHIVE_SECONDS = 5  # reserved for writing the archive
TRAIN_MARGIN_SECONDS = 20  # `vaetext train` may outlast its --time-limit by runner.STOP_TIMEOUT
MAX_MODEL_BYTES = 2 * 2**20  # larger models are too large to ship in the record


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.allocation", description=__doc__)
    experiments = [name for tier in PRIORITY_TIERS for name in tier]
    parser.add_argument("experiments", nargs="*", default=experiments, help="default: every table of both papers")
    parser.add_argument("--minutes", type=float, required=True, help="the time limit of the whole command")
    parser.add_argument("--out", type=Path, default=Path("output"), help="holds runs/ and logs/; default: output")
    parser.add_argument("--archive", type=Path, help="default: OUT/results.tar.gz")
    parser.add_argument("--skip", action="append", choices=STAGES, default=[], help="leave out a stage")
    parser.add_argument("--profile", default="paper", help="default: paper")
    parser.add_argument("--seeds", type=int, help="default: the profile's")
    parser.add_argument("--device", default="cuda", help="default: cuda")
    return parser.parse_args()


def build_command(stage: str, arguments: argparse.Namespace, seconds: float) -> list[str]:
    """The arguments of the Python interpreter for `stage`, which has `seconds` to finish."""
    if stage == "tests":
        test_files = sorted(SOURCE_ROOT.glob("tests/test_cuda*.py"))
        return ["-m", "pytest", "--quiet", "--exitfirst", *map(str, test_files)]
    if stage == "benchmark":
        return ["-m", "tests.benchmarks"]
    command = ["-m", "vaetext", "train", *arguments.experiments, "--skip-recorded"]
    command += ["--profile", arguments.profile, "--device", arguments.device, "--out", str(arguments.out)]
    command += ["--time-limit", str((seconds - TRAIN_MARGIN_SECONDS) / 60)]
    if arguments.seeds is not None:
        command += ["--seeds", str(arguments.seeds)]
    return command


def run_stage(command: list[str], log_path: Path, seconds: float) -> int | None:
    """Run Python, append its output to `log_path` and print it. Return its exit code, or None after `seconds`."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("a+", errors="replace") as log:
        start_offset = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-u", *command], cwd=SOURCE_ROOT, stdout=log, stderr=log, process_group=0
        )
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):  # the stage and its own subprocesses
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            log.seek(start_offset)
            print(log.read(), end="", flush=True)


def write_archive(output_directory: Path, archive_path: Path) -> None:
    """Pack the logs, every finished run's record, and its model unless that exceeds MAX_MODEL_BYTES."""
    records = sorted(output_directory.glob("runs/*/record.json"))
    logs = sorted(output_directory.glob("logs/*.log"))
    if not records and not logs:
        return
    models = [record.with_name("model.safetensors") for record in records]
    small_models = [model for model in models if model.exists() and model.stat().st_size <= MAX_MODEL_BYTES]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, pax_headers=ARCHIVE_HEADERS) as archive:
        for path in [*records, *small_models, *logs]:
            archive.add(path, path.relative_to(output_directory))
    write_atomically(archive_path, buffer.getvalue())
    print(f"Packed {len(records)} record(s) and {len(small_models)} model(s) in {archive_path}.")
    print(f"In a clone: mkdir -p results && tar -xf {archive_path.name} -C results && vaetext record --out results")


def is_own_archive(path: Path) -> bool:
    with suppress(tarfile.TarError), tarfile.open(path) as archive:
        return archive.pax_headers == ARCHIVE_HEADERS
    return False


def hash_sources() -> str:
    """A hash of the Python files, so that the tests and the benchmark run again after a change."""
    paths = sorted([*SOURCE_ROOT.glob("vaetext/**/*.py"), *SOURCE_ROOT.glob("tests/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:10]


def run_stages(arguments: argparse.Namespace, deadline: float) -> bool:
    """Run the stages until `deadline`, a `time.time()` value. Return whether none failed."""
    source_hash = hash_sources()
    for stage in STAGES:
        passed_marker = arguments.out / "logs" / f"{stage}-{arguments.device}-{source_hash}.passed"
        if stage in arguments.skip or passed_marker.exists():
            continue
        seconds = deadline - time.time()
        exit_code = None
        if seconds > TRAIN_MARGIN_SECONDS:
            print(f"== {stage}: {seconds:.0f} s left", flush=True)
            command = build_command(stage, arguments, seconds)
            exit_code = run_stage(command, arguments.out / "logs" / f"{stage}.log", seconds)
        if exit_code is None:
            print(f"The time limit was reached before stage {stage} ended. The same command resumes.")
            return True
        if exit_code != 0:
            print(f"Stage {stage} exited with code {exit_code}. To continue without it, add --skip {stage}.")
            return False
        if stage != "train":  # which finds its own finished runs
            passed_marker.touch()
    return True


def main() -> None:
    arguments = parse_arguments()
    arguments.out = arguments.out.expanduser().resolve()
    archive_path = arguments.archive or arguments.out / "results.tar.gz"
    if archive_path.exists() and not is_own_archive(archive_path):
        sys.exit(f"Error: {archive_path} exists and was not written by this command. Choose another --archive.")
    deadline = time.time() + 60 * arguments.minutes - ARCHIVE_SECONDS
    try:
        succeeded = run_stages(arguments, deadline)
    finally:
        write_archive(arguments.out, archive_path)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
