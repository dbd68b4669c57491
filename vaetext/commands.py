"""The commands on a user's own text: wrappers of `fit` and `Model`, whose defaults apply to any option not given."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

import vaetext
from vaetext import command_io
from vaetext.command_io import print_message, spool_input, validate_output, write_csv

if TYPE_CHECKING:
    import pandas as pd

app = Typer()

CHUNK_SIZE = 5000  # rows between updates of the progress bar
READER_OPTIONS = ("encoding", "format", "column", "label", "header", "delimiter", "segment")
DECODING_OPTIONS = ("temperature", "top_k", "top_p", "beam", "seed")
INPUT_FILE: dict[str, Any] = {"exists": True, "dir_okay": False, "allow_dash": True}

ModelPath = Annotated[Path, Argument(exists=True, help="A model's directory or file.")]
Input = Annotated[Path | None, Argument(**INPUT_FILE, help="A text, CSV, TSV or JSONL file. Default: stdin.")]
Output = Annotated[Path | None, Option(dir_okay=False, help="The file to write. Default: stdout.")]
Force = Annotated[bool, Option("--force", help="Replace the --out file if it exists.")]
Raw = Annotated[bool, Option("--raw", help="Write CSV for a program: no byte-order mark or escaped formulas.")]
Quiet = Annotated[bool | None, Option("--quiet", help="Show no progress.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int | None, Option(help="The random seed.")]

Column = Annotated[
    list[str] | None, Option(metavar="<str>", help="The text's column, by name or position from 0. Twice for pairs.")
]
Label = Annotated[str | None, Option(help="The column of labels or ids, by name or position from 0.")]
Encoding = Annotated[str | None, Option(help="The input's encoding, such as cp1252 or utf-16. Default: utf-8.")]
Format = Annotated[str | None, Option(help="lines, prefixed, csv or jsonl. Default: by suffix.")]
Header = Annotated[bool | None, Option(help="Whether a table starts with a header. Default: detected.")]
Delimiter = Annotated[str | None, Option(help=r"A table's delimiter: one character, or \t. Default: detected.")]
Segment = Annotated[bool | None, Option("--segment", help="Split running text into sentences.")]

Temperature = Annotated[float | None, Option(help="Sample tokens at this temperature. Default: greedy decoding.")]
TopK = Annotated[int | None, Option(help="Sample among this many most probable tokens.")]
TopP = Annotated[float | None, Option(help="Sample among the tokens that hold this much probability.")]
Beam = Annotated[int | None, Option(help="The width of a beam search.")]


@app.command()
def fit(
    context: Context,
    text: Annotated[Path, Argument(**INPUT_FILE, help="A text, CSV, TSV or JSONL file, or - for stdin.")],
    out: Annotated[Path, Option(file_okay=False, help="The directory to checkpoint in, resume from and save to.")],
    valid: Annotated[Path | None, Option(**INPUT_FILE, help="The validation split. Default: held out.")] = None,
    test: Annotated[Path | None, Option(**INPUT_FILE, help="The test split. Default: held out.")] = None,
    objective: Annotated[str | None, Option(help='Such as "KLTarget(15)", "ELBO(anneal=0.5)" or Autoencoder.')] = None,
    column: Column = None,
    label: Label = None,
    encoding: Encoding = None,
    format: Format = None,
    header: Header = None,
    delimiter: Delimiter = None,
    segment: Segment = None,
    tokenizer: Annotated[str | None, Option(help="words, whitespace, subwords or characters.")] = None,
    lowercase: Annotated[bool | None, Option(help="Whether to fold case. Default: the tokenizer's.")] = None,
    max_words: Annotated[int | None, Option(help="Leave out longer rows.")] = None,
    vocabulary_size: Annotated[int | None, Option(help="The maximum number of words or subwords.")] = None,
    embedding: Annotated[int | None, Option(help="The embedding size.")] = None,
    hidden: Annotated[int | None, Option(help="The hidden size of the encoder and the decoder.")] = None,
    latent: Annotated[int | None, Option(help="The number of latent dimensions.")] = None,
    encoder: Annotated[str | None, Option(help="pooled, forward, backward, bidirectional, transformer, none.")] = None,
    decoder: Annotated[str | None, Option(help="forward, backward, transformer or parallel.")] = None,
    epochs: Annotated[float | None, Option(help="The number of epochs, which may be fractional.")] = None,
    initial_model: Annotated[Path | None, Option(exists=True, help="A model to continue or fine-tune.")] = None,
    start: Annotated[Path | None, Option(exists=True, help="A model of the same text whose encoder is copied.")] = None,
    pretrained: Annotated[bool | None, Option("--pretrained", help="Adapt the default pretrained models.")] = None,
    seed: Seed = None,
    device: Device = None,
    quiet: Quiet = None,
) -> None:
    """Train a model on your text, and print its test scores.

    Sizes, epochs and the objective are chosen from the text unless given. The same command resumes a stopped run.
    """
    options = get_given_options(context, *context.params.keys() - {"text", "valid", "test", "objective"})
    with command_io.translate_messages(context.params), ExitStack() as stack:
        paths = {"train": text, "valid": valid, "test": test}
        splits = {name: stack.enter_context(spool_input(path)) for name, path in paths.items() if path}
        if objective is not None:
            options["objective"] = parse_objective(objective)
        try:
            with redirect_stdout(sys.stderr):
                model = vaetext.fit(splits if valid or test else splits["train"], **options)
        except KeyboardInterrupt:
            print_message(f"Interrupted. The same command resumes from the last checkpoint in {out}, if there is one.")
            raise
        assert model.corpus
        if not quiet:
            print_message(f"The model is in {out}. Scoring it on {len(model.corpus.test):,} test rows.")
        score_options: dict[str, Any] = {"samples": 0} if pretrained else {}  # importance weighting would take minutes
        write_scores(model.evaluate(model.corpus.test, **score_options), None)


@app.command()
def sample(
    context: Context,
    model: ModelPath,
    count: Annotated[int | None, Option(help="The number of sentences.")] = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    beam: Beam = None,
    allow_unknown: Annotated[bool | None, Option("--allow-unknown", help="Allow <unk> in the sentences.")] = None,
    seed: Seed = None,
    device: Device = None,
    out: Output = None,
    force: Force = False,
) -> None:
    """Generate sentences from a model's prior.

    The output has one sentence per line, or is CSV if --out ends in .csv.
    """
    import pandas as pd

    validate_output(out, force, model)
    with command_io.translate_messages(context.params):
        options = get_given_options(context, "count", "allow_unknown", *DECODING_OPTIONS)
        sentences = load_model(context).sample(**options)
    if out and out.suffix.lower() == ".csv":
        write_csv([pd.DataFrame({"text": sentences}).rename_axis("index")], out)
    else:
        command_io.write_output((f"{sentence}\n" for sentence in sentences), out)


@app.command()
def encode(
    context: Context,
    model: ModelPath,
    text: Input = None,
    column: Column = None,
    label: Label = None,
    encoding: Encoding = None,
    format: Format = None,
    header: Header = None,
    delimiter: Delimiter = None,
    segment: Segment = None,
    logvar: Annotated[bool, Option("--logvar", help="Also write the log-variances.")] = False,
    device: Device = None,
    out: Output = None,
    force: Force = False,
    raw: Raw = False,
    quiet: Quiet = None,
) -> None:
    """Write each row's latent vector as CSV."""
    import pandas as pd

    def encode_chunk(loaded_model: "vaetext.Model", sentences: list[str]) -> pd.DataFrame:
        posterior = loaded_model.encode(sentences)
        means = pd.DataFrame(posterior.mean.numpy()).add_prefix("mean_")
        return means.join(pd.DataFrame(posterior.logvar.numpy()).add_prefix("logvar_")) if logvar else means

    validate_output(out, force, model, text)
    with open_input(context, text) as input_path:
        write_csv(map_rows(context, input_path, encode_chunk), out, raw)


@app.command()
def reconstruct(
    context: Context,
    model: ModelPath,
    text: Input = None,
    column: Column = None,
    label: Label = None,
    encoding: Encoding = None,
    format: Format = None,
    header: Header = None,
    delimiter: Delimiter = None,
    segment: Segment = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    beam: Beam = None,
    seed: Seed = None,
    device: Device = None,
    out: Output = None,
    force: Force = False,
    raw: Raw = False,
    quiet: Quiet = None,
) -> None:
    """Write each row's reconstruction as CSV."""
    import pandas as pd

    options = get_given_options(context, *DECODING_OPTIONS)

    def reconstruct_chunk(loaded_model: "vaetext.Model", sentences: list[str]) -> pd.DataFrame:
        reconstructions = loaded_model.reconstruct(sentences, **options)
        options["seed"] = options.get("seed", 0) + 1  # chunks must not share their sampling noise
        return pd.DataFrame({"reconstruction": reconstructions}, dtype=object)

    validate_output(out, force, model, text)
    with open_input(context, text) as input_path:
        write_csv(map_rows(context, input_path, reconstruct_chunk), out, raw)


@app.command()
def evaluate(
    context: Context,
    model: ModelPath,
    text: Input = None,
    column: Column = None,
    label: Label = None,
    encoding: Encoding = None,
    format: Format = None,
    header: Header = None,
    delimiter: Delimiter = None,
    segment: Segment = None,
    samples: Annotated[int | None, Option(help="The number of importance samples; 0 skips that bound.")] = None,
    iw_sentences: Annotated[int | None, Option(help="The maximum number of sentences in that bound.")] = None,
    seed: Seed = None,
    device: Device = None,
    out: Output = None,
    force: Force = False,
    quiet: Quiet = None,
) -> None:
    """Write a model's scores on your text as CSV."""
    validate_output(out, force, model, text)
    with open_input(context, text) as input_path:
        loaded_model = load_model(context)
        if not quiet:
            print_message(f"Evaluating {loaded_model}.")
        options = get_given_options(context, "samples", "iw_sentences", "seed", *READER_OPTIONS)
        write_scores(loaded_model.evaluate(input_path, **options), out)


def get_given_options(context: Context, *names: str) -> dict[str, Any]:
    """Return those of the options `names` that the user gave, as keyword arguments of the Python API."""
    options = {name: context.params[name] for name in names if context.params[name] not in (None, (), [])}
    if "column" in options:
        columns = tuple(map(parse_column, options["column"]))
        options["column"] = columns[0] if len(columns) == 1 else columns
    if "label" in options:
        options["label"] = parse_column(options["label"])
    if options.get("delimiter") == r"\t":
        options["delimiter"] = "\t"
    return options


def parse_column(value: str) -> int | str:
    return int(value) if value.removeprefix("-").isdecimal() else value


def parse_objective(expression: str) -> Any:
    """Build an objective from its name, or from a call with literal arguments. Nothing is evaluated."""
    from vaetext.objectives import Objective

    classes = {name: getattr(vaetext, name) for name in vaetext.__all__ if name[0].isupper()}
    classes = {name: cls for name, cls in classes.items() if issubclass(cls, Objective)}
    name, _, arguments = expression.strip().removeprefix("vaetext.").partition("(")
    if name not in classes:
        raise ValueError(f"--objective must be one of {', '.join(classes)}, not {name!r}.")
    try:
        call: Any = ast.parse(f"{name}({arguments or ')'}", mode="eval").body
        values = [ast.literal_eval(node) for node in call.args]
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f'--objective needs the form "KLTarget(15, ramp=0.5)", not {expression!r}.') from None
    try:
        return classes[name](*values, **keywords)
    except TypeError as error:
        raise ValueError(f"--objective {str(error).replace('.__init__', '')}.") from None


def load_model(context: Context) -> "vaetext.Model":
    return vaetext.load(context.params["model"], **get_given_options(context, "device"))


@contextmanager
def open_input(context: Context, path: Path | None) -> Iterator[Path]:
    with command_io.translate_messages(context.params), spool_input(path) as input_path:
        yield input_path


def map_rows(
    context: Context, path: Path, process_chunk: Callable[["vaetext.Model", list[str]], "pd.DataFrame"]
) -> Iterator["pd.DataFrame"]:
    """Yield every row of `path`, in chunks, joined to its results. Rows that the model cannot take have none."""
    from tqdm import tqdm

    from vaetext.corpora.inputs import is_too_long
    from vaetext.corpora.rows import ReaderOptions, read_rows

    rows = read_rows(path, ReaderOptions(**get_given_options(context, *READER_OPTIONS), parse_labels=False))
    if rows.empty:
        raise ValueError(f"{path} is empty: it contains no sentences.")
    model = load_model(context)
    skipped_count = 0
    quiet = context.params["quiet"]
    with tqdm(total=len(rows), unit=" rows", leave=False, disable=quiet or None) as progress_bar:  # on a terminal
        for start in range(0, len(rows), CHUNK_SIZE):
            chunk = rows.iloc[start : start + CHUNK_SIZE].reset_index()  # segmented rows repeat their index
            texts = chunk.iloc[:, 1]  # the sentences or the prompts
            texts = texts[[bool(text.strip()) and not is_too_long(text, model.source_vocabulary) for text in texts]]
            results = process_chunk(model, texts.tolist()).set_axis(texts.index)
            yield chunk.join(results).set_index("index")
            skipped_count += len(chunk) - len(texts)
            progress_bar.update(len(chunk))
    if not quiet:
        print_message(f"Processed {len(rows):,} row(s).")
    if skipped_count:
        print_message(f"Warning: {skipped_count:,} row(s) have empty results: blank, or over the model's length limit.")


def write_scores(scores: "pd.Series", path: Path | None) -> None:
    write_csv([scores.round(4).rename_axis("score").to_frame("value")], path, raw=True)
