"""The decoding options, and the two methods besides greedy decoding: sampling and beam search."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Generator, Tensor

from vaetext import inference
from vaetext.corpora import EOS, PAD
from vaetext.networks import Network

MAX_BEAM_WIDTH = 1000


def validate_integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int, or raise a ValueError that names the option `name`."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        valid_range = f"of {minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be an integer {valid_range}, not {value!r:.60}.")
    return int(value)


@dataclass(frozen=True)
class Decoding:
    """Greedy by default. Any of `temperature`, `top_k` and `top_p` enables sampling; `beam` enables beam search."""

    temperature: float | None = None
    top_k: int | None = None  # sample among this many most probable tokens...
    top_p: float | None = None  # ...and then among the fewest that hold this fraction of their probability
    beam: int = 1
    seed: int = 0
    excluded_id: int | None = None  # a token that is never emitted
    excluded_first_ids: tuple[int, ...] = ()  # tokens that never start a sentence

    def __post_init__(self) -> None:
        validate_integer("beam", self.beam, maximum=MAX_BEAM_WIDTH)
        validate_integer("seed", self.seed, minimum=0)
        if self.top_k is not None:
            validate_integer("top_k", self.top_k)
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")
        if self.temperature is not None and not (isinstance(self.temperature, Real) and 0 <= self.temperature < 1e30):
            raise ValueError(f"temperature must be a finite number of 0 or more, not {self.temperature!r}.")
        if self.beam > 1 and self.is_sampling:
            raise ValueError("Beam search does not sample: give either beam, or temperature, top_k and top_p.")

    @property
    def is_sampling(self) -> bool:
        options = (self.temperature, self.top_k, self.top_p)
        return self.temperature != 0 and any(option is not None for option in options)

    def decode(self, network: Network, z: Tensor, max_steps: int) -> Tensor:
        """Decode `z` (sentences, latent) to ids (sentences, max_steps): words, eos and padding."""
        return inference.join_batches(self.decode_batches(network, z, max_steps), max_steps)

    def decode_batches(self, network: Network, z: Tensor, max_steps: int) -> list[Tensor]:
        """Return the rows of `decode` in consecutive batches, each only as wide as its longest output."""
        if self.beam > 1 and len(z):
            batches = inference.split_for_decoding(network, z, self.beam)
            exclusions = (self.excluded_id, self.excluded_first_ids)
            return [run_beam_search(network, batch, max_steps, self.beam, *exclusions) for batch in batches]
        if not self.is_sampling and self.excluded_id is None and not self.excluded_first_ids:
            return inference.decode_greedy_batches(network, z, max_steps)
        generator = Generator().manual_seed(int(self.seed))

        def select_token(hidden: Tensor, step: int) -> Tensor:
            scores = score_next_tokens(network, hidden, self.excluded_id)
            if step == 0:
                scores[:, list(self.excluded_first_ids)] = -torch.inf
            return self.sample_tokens(scores, generator) if self.is_sampling else scores.argmax(1)

        batches = inference.split_for_decoding(network, z)
        return [inference.generate_tokens(network, batch, max_steps, select_token) for batch in batches]

    def sample_tokens(self, scores: Tensor, generator: Generator) -> Tensor:
        """Draw ids (batch,) from the log-probabilities `scores` (batch, vocabulary_size), by inverting their CDF."""
        temperature = max(self.temperature or 1, 1e-30)
        shifted_scores = scores - scores.amax(1, keepdim=True)
        weights = (shifted_scores / temperature).exp()
        candidate_ids = torch.arange(weights.shape[1], device=weights.device).expand_as(weights)
        if self.top_k or self.top_p:
            candidate_ids = rank_tokens(scores, self.top_k)  # (batch, candidates)
            weights = weights.gather(1, candidate_ids)
        cumulative_weights = weights.cumsum(1)
        total_weight = cumulative_weights[:, -1:]  # (batch, 1)
        if self.top_p:
            last_index = torch.searchsorted(cumulative_weights, self.top_p * total_weight)
            total_weight = cumulative_weights.gather(1, last_index)
        uniform = 1 - torch.rand(len(scores), 1, generator=generator)  # in (0, 1], so a weight of 0 is never drawn
        indices = torch.searchsorted(cumulative_weights, total_weight * uniform.to(scores.device))
        return candidate_ids.gather(1, indices)[:, 0]


def rank_tokens(scores: Tensor, count: int | None) -> Tensor:
    """Return the ids of each row's `count` highest `scores`, in descending order. None ranks the whole vocabulary."""
    if count is None and scores.is_cpu:  # numpy's sort is vectorised, and several times faster than torch's
        return torch.from_numpy(scores.neg().numpy().argsort(1))
    vocabulary_size = scores.shape[1]
    return scores.topk(min(count or vocabulary_size, vocabulary_size)).indices


def score_next_tokens(network: Network, hidden: Tensor, excluded_id: int | None = None) -> Tensor:
    """Return ln p of the next token, (batch, vocabulary_size), with -inf for `PAD` and `excluded_id`."""
    scores = network.softmax.compute_log_probabilities(hidden)
    scores[:, PAD] = -torch.inf
    if excluded_id is not None:
        scores[:, excluded_id] = -torch.inf
    return scores


@torch.no_grad()
def run_beam_search(
    network: Network,
    z: Tensor,
    max_steps: int,
    beam_width: int,
    excluded_id: int | None = None,
    excluded_first_ids: tuple[int, ...] = (),
) -> Tensor:
    """Return the most probable non-empty sentence found for each row of `z`. There is no length penalty."""
    batch_size = len(z)
    row_count = batch_size * beam_width  # each sentence's beams are adjacent rows, best first
    best_rows = torch.arange(batch_size, device=z.device) * beam_width
    outputs = torch.zeros(row_count, max_steps, dtype=torch.int32, device=z.device)
    is_finished = torch.zeros(row_count, dtype=torch.bool, device=z.device)
    beam_scores = z.new_full((batch_size, beam_width), -torch.inf)
    beam_scores[:, 0] = 0  # the beams are identical at first, so only one is expanded

    decoder = inference.IncrementalDecoder(network, z.repeat_interleave(beam_width, 0))
    hidden = decoder.start()
    for step in range(max_steps):
        token_scores = score_next_tokens(network, hidden, excluded_id)  # (row_count, vocabulary_size)
        vocabulary_size = token_scores.shape[1]
        if step == 0:  # with no length penalty, the empty sentence would often score highest
            token_scores[:, [EOS, *excluded_first_ids]] = -torch.inf
        token_scores[is_finished] = -torch.inf
        token_scores[is_finished, EOS] = 0  # a finished beam keeps its score

        candidate_scores = beam_scores.view(-1, 1) + token_scores
        beam_scores, candidates = candidate_scores.view(batch_size, -1).topk(beam_width)  # (batch, beam_width)
        parent_rows = (best_rows[:, None] + candidates // vocabulary_size).flatten()
        token_ids = (candidates % vocabulary_size).flatten()
        outputs = outputs[parent_rows]
        outputs[:, step] = token_ids
        is_finished = token_ids == EOS
        if is_finished[best_rows].all():  # scores only decrease, so no other beam can become the best
            break
        decoder.select_rows(parent_rows)
        hidden = decoder.advance(token_ids)
    return inference.finalize_sequences(network, outputs[best_rows, : step + 1])
