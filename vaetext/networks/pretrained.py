"""A network whose encoder, decoder or both are pretrained Transformers. The base models' weights stay frozen."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from vaetext.corpora import EOS, PAD, Sentences, Vocabulary
from vaetext.corpora.pretrained import (
    TINY_MODEL,
    PretrainedVocabulary,
    import_transformers,
    load_reference,
    load_tokenizer,
)
from vaetext.networks.architecture import Architecture
from vaetext.networks.layers import draw_dropout_mask
from vaetext.networks.lstm import State
from vaetext.networks.network import Network, ParameterGroups, Posterior, mask_tokens

ADAPTER_RANK = 16
SHORTLIST_SIZE = 2048  # the most frequent tokens, which every training step scores
SAMPLE_COUNT = 512  # tokens that a training step draws from the rest
ENCODER_BATCH_SIZE = 64
INITIAL_LOGVAR = -2.0

# The optimizer has one learning rate. A constant factor on a parameter multiplies its effective learning rate.
LOW_RANK_SCALE = 0.4
LATENT_SCALE = 0.1  # of the matrices that produce or read z
GAIN_SCALE = 10.0  # of each dimension's gain and bias, so that a short run reaches any KL target

# The z of the running decoder call. Hooks take no extra arguments, and inference runs batches in parallel threads.
current_z: ContextVar[Tensor] = ContextVar("current_z")


def load_base_model(class_name: str, reference: str, layer_count: int = 0) -> Any:
    """Return a frozen `transformers` model with dropout off. A `layer_count` above 0 keeps only the first layers."""
    transformers = import_transformers()
    if reference == TINY_MODEL:
        sizes = {"vocab_size": 257, "n_embd": 32, "n_layer": 1, "n_head": 2}
        config = transformers.GPT2Config(initializer_range=0.2, bos_token_id=0, eos_token_id=0, **sizes)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = getattr(transformers, class_name).from_config(config)
    else:
        model = load_reference(class_name, reference, use_safetensors=True, dtype=torch.float32)
    total_count = model.config.num_hidden_layers
    for name, module in list(model.named_modules()):
        if layer_count and isinstance(module, nn.ModuleList) and len(module) == total_count:
            model.set_submodule(name, module[:layer_count])
    for name, module in list(model.named_modules()):
        if isinstance(module, transformers.activations.NewGELUActivation):
            model.set_submodule(name, nn.GELU("tanh"))  # the same function, in one kernel instead of eight
    return model.requires_grad_(False).eval()


class BaseModelWrapper(nn.Module):
    """Holds `base` without registering it, so that `state_dict`, `parameters` and `train` omit it. `to` moves it."""

    base: Any

    def __init__(self, base: nn.Module) -> None:
        super().__init__()
        vars(self)["base"] = base

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.base._apply(function)
        return super()._apply(function, recurse)


class PretrainedEncoder(BaseModelWrapper):
    """Averages the base model's hidden states over layers and tokens, and whitens that by the training set's PCA."""

    feature_mean: Tensor
    whitening: Tensor
    cached_hashes: Tensor  # (sentences,), sorted
    cached_features: Tensor  # (sentences, output_size)
    hash_coefficients: Tensor  # (time,)

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary) -> None:
        super().__init__(load_base_model("AutoModel", architecture.pretrained_encoder))
        self.tokenizer = load_tokenizer(architecture.pretrained_encoder)
        self.vocabulary = vocabulary
        self.output_size = architecture.encoder_size
        pooled_size = self._pool_states(["."]).shape[1]
        self.register_buffer("feature_mean", torch.zeros(pooled_size))
        self.register_buffer("whitening", torch.zeros(pooled_size, self.output_size))
        for name in ("cached_hashes", "cached_features", "hash_coefficients"):
            self.register_buffer(name, torch.empty(0), persistent=False)

    def forward(self, token_ids: Tensor) -> Tensor:
        """Return the features of `token_ids` (batch, time). In training, every row must be in the cache."""
        if self.training:
            return self.cached_features[torch.searchsorted(self.cached_hashes, self._hash_rows(token_ids))]
        pooled = self._pool_states(self.vocabulary.decode(token_ids.cpu().numpy()))
        return (pooled - self.feature_mean) @ self.whitening

    def cache_features(self, sentences: Sentences) -> None:
        """Encode the training set once. The first call also fits the whitening."""
        pooled = self._pool_states(list(sentences))
        if not self.whitening.any():
            self.feature_mean.copy_(pooled.mean(0))
            variances, axes = torch.linalg.eigh(pooled.double().T.cov())  # ascending
            variances, axes = variances.flip(0)[: self.output_size], axes.flip(1)[:, : self.output_size]
            axes *= axes.sum(0).sign()  # an eigenvector's sign is arbitrary
            self.whitening[:, : len(variances)] = axes / (variances + 1e-3 * variances[0] + 1e-12).sqrt()
        coefficients = np.random.default_rng(0).integers(2**62, size=sentences.ids.shape[1])
        self.hash_coefficients = torch.from_numpy(coefficients).to(pooled.device)
        self.cached_hashes, order = self._hash_rows(torch.from_numpy(sentences.ids).to(pooled.device)).sort()
        self.cached_features = (pooled[order] - self.feature_mean) @ self.whitening

    def _hash_rows(self, token_ids: Tensor) -> Tensor:
        """Return a 64-bit hash of each row. `PAD` is 0, so it does not depend on the batch's width."""
        return (token_ids * self.hash_coefficients[: token_ids.shape[1]]).sum(1)

    @torch.no_grad()
    def _pool_states(self, texts: list[str]) -> Tensor:
        """Return (texts, pooled_size). Only texts of equal token counts share a batch, so there is no padding."""
        max_length = min(self.tokenizer.model_max_length, self.base.config.max_position_embeddings)
        rows = [row[:max_length] for row in self.tokenizer([text or " " for text in texts], verbose=False).input_ids]
        lengths = torch.tensor([len(row) for row in rows])
        pooled_batches = []
        for length in lengths.unique():
            for indices in (lengths == length).nonzero()[:, 0].split(ENCODER_BATCH_SIZE):
                input_ids = torch.tensor([rows[index] for index in indices], device=self.base.device)
                with torch.autocast(input_ids.device.type, enabled=False):
                    states = self.base(input_ids, output_hidden_states=True).hidden_states
                pooled_batches.append(torch.stack(states).mean((0, 2)))
        return torch.cat(pooled_batches)[lengths.argsort(stable=True).argsort()]


class Head(nn.Linear):
    """A linear layer whose matrix changes slowly, and whose gain and bias for each output change quickly."""

    def __init__(self, initial_weight: Tensor, initial_bias: float) -> None:
        super().__init__(initial_weight.shape[1], len(initial_weight))
        self.weight = nn.Parameter(initial_weight / LATENT_SCALE)
        self.log_gain = nn.Parameter(torch.zeros(self.out_features))
        nn.init.constant_(self.bias, initial_bias / GAIN_SCALE)

    def forward(self, features: Tensor) -> Tensor:
        gain = LATENT_SCALE * (GAIN_SCALE * self.log_gain).exp()
        return gain * (features @ self.weight.T) + GAIN_SCALE * self.bias


class Adapter(nn.Module):
    """A forward hook that adds to a linear layer's output a low-rank map of its input (LoRA) and a linear map of z."""

    def __init__(self, input_size: int, output_size: int, latent_size: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(input_size, ADAPTER_RANK) / input_size**0.5)
        self.up = nn.Parameter(torch.zeros(ADAPTER_RANK, output_size))
        self.from_latent = nn.Parameter(torch.zeros(latent_size, output_size))

    def forward(self, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        """`inputs[0]` is (batch, time, input_size), and `output` is (batch, time, output_size)."""
        update = (inputs[0] @ self.down * LOW_RANK_SCALE) @ self.up
        offset = (current_z.get() * LATENT_SCALE) @ self.from_latent  # (batch, output_size)
        return update.add_(output).add_(offset[:, None])


class PretrainedDecoder(BaseModelWrapper):
    """A causal language model with an `Adapter` on each linear layer. z also shifts its final hidden states."""

    base_ids: Tensor

    def __init__(self, base: Any, base_ids: Tensor, latent_size: int) -> None:
        super().__init__(base)
        self.register_buffer("base_ids", base_ids, persistent=False)
        self.adapters = nn.ModuleList()
        conv1d_class = import_transformers().pytorch_utils.Conv1D  # GPT-2's linear layer, with a transposed weight
        for layer in base.modules():
            if isinstance(layer, nn.Linear | conv1d_class):
                weight = layer.weight.T if isinstance(layer, nn.Linear) else layer.weight
                self.adapters.append(Adapter(len(weight), weight.shape[1], latent_size))
                layer.register_forward_hook(self.adapters[-1])
        self.hidden_size = base.get_input_embeddings().embedding_dim
        self.from_latent = nn.Parameter(torch.zeros(latent_size, self.hidden_size))

    def forward(self, token_ids: Tensor, z: Tensor, cache: Any = None) -> Tensor:
        """Return the hidden states (batch, time, hidden_size) of `token_ids` (batch, time), and update any `cache`."""
        token_count = token_ids.shape[1] + (0 if cache is None else cache.get_seq_length())
        if token_count > (limit := self.base.config.max_position_embeddings):
            raise ValueError(f"A sentence has {token_count:,} tokens, but the pretrained decoder's limit is {limit:,}.")
        embeddings = self.base.get_input_embeddings()(self.base_ids[token_ids])
        embeddings = embeddings * (token_ids != PAD)[..., None]  # word dropout replaces tokens with PAD
        token = current_z.set(z)
        outputs = self.base(inputs_embeds=embeddings, cache=cache, use_cache=cache is not None)
        current_z.reset(token)
        return outputs.last_hidden_state + (z * LATENT_SCALE @ self.from_latent)[:, None]


class SampledSoftmax(nn.Module):
    """A frozen output layer with the interface of `Softmax`. It is exact, except for the loss of a training step.

    That loss scores the target and the shortlist, and estimates the other tokens' sum by importance sampling.
    """

    weight: Tensor  # (vocabulary_size, hidden_size), with frequent tokens first

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.tail_ranges: list[tuple[int, int]] = []
        self.register_buffer("weight", weight, persistent=False)

    def compute_losses(self, hidden: Tensor, target: Tensor, generator: Generator | None) -> Tensor:
        """Return -ln p(target), (rows,)."""
        if not self.training or len(self.weight) <= SHORTLIST_SIZE + SAMPLE_COUNT:
            return nn.functional.cross_entropy(self._compute_logits(hidden), target, reduction="none")
        # Stratified samples of a log-uniform distribution over the ids past the shortlist.
        log_range = math.log(len(self.weight) / SHORTLIST_SIZE)
        offsets = torch.rand(SAMPLE_COUNT, generator=generator, device=hidden.device)
        quantiles = (torch.arange(SAMPLE_COUNT, device=hidden.device) + offsets) / SAMPLE_COUNT
        sampled_ids = (SHORTLIST_SIZE * (quantiles * log_range).exp()).long().clamp(max=len(self.weight) - 1)
        expected_counts = SAMPLE_COUNT * (1 / sampled_ids).log1p() / log_range

        candidate_ids = torch.cat([torch.arange(EOS, SHORTLIST_SIZE, device=hidden.device), sampled_ids])
        log_weights = nn.functional.pad(-expected_counts.log(), (SHORTLIST_SIZE - EOS, 0))
        logits = torch.addmm(log_weights, hidden, self.weight[candidate_ids].T)  # (rows, candidates)
        other_logits = logits.masked_fill(candidate_ids == target[:, None], -torch.inf)
        target_logits = (hidden * self.weight[target]).sum(1)
        return nn.functional.softplus(other_logits.logsumexp(1) - target_logits)

    def compute_log_probabilities(self, hidden: Tensor) -> Tensor:
        return self._compute_logits(hidden).log_softmax(1)

    def predict_token(self, hidden: Tensor) -> Tensor:
        return self._compute_logits(hidden).argmax(1)

    def select_kernel(self) -> str:
        return "torch_sampled"

    def _compute_logits(self, hidden: Tensor) -> Tensor:
        logits = hidden @ self.weight.T
        logits[:, PAD] = -torch.inf
        return logits


class PretrainedNetwork(Network):
    """Replaces the encoder, the decoder or both of a `Network` by the base models that `architecture` names."""

    # These have other types than in `Network`.
    encoder: Any
    decoder: Any
    softmax: Any

    def __init__(self, architecture: Architecture, vocabulary: Vocabulary, gaussian: bool) -> None:
        if architecture.pretrained_decoder:
            for name in ("decoder", "input_dropout", "output_dropout", "max_tokens", "start_token", "tied_embeddings"):
                if getattr(architecture, name) != getattr(Architecture, name):
                    raise ValueError(f"The architecture's field {name} does not apply to a pretrained decoder.")
        # The modules that are replaced below are created at the smallest size.
        placeholder = architecture
        if architecture.pretrained_encoder:
            placeholder = replace(placeholder, encoder="none")
        if architecture.pretrained_decoder:
            placeholder = replace(placeholder, decoder_size=1, adaptive_softmax=False)
        super().__init__(placeholder, len(vocabulary), gaussian)
        self.architecture = architecture
        if architecture.pretrained_encoder:
            self.encoder = PretrainedEncoder(architecture, vocabulary)
            # The mean starts as the leading principal components, scaled so that z has unit variance.
            identity = torch.eye(architecture.latent, self.encoder.output_size)
            mean_scale = math.sqrt(1 - math.exp(INITIAL_LOGVAR)) if gaussian else 1
            self.to_mean = Head(mean_scale * identity, 0)
            self.to_logvar = Head(0 * identity, INITIAL_LOGVAR) if gaussian else None
        if architecture.pretrained_decoder:
            assert isinstance(vocabulary, PretrainedVocabulary)
            base = load_base_model("AutoModelForCausalLM", architecture.pretrained_decoder, architecture.decoder_layers)
            base_ids = torch.tensor(vocabulary.get_base_ids())
            self.decoder = PretrainedDecoder(base.base_model, base_ids, architecture.latent)
            self.softmax = SampledSoftmax(base.get_output_embeddings().weight[base_ids])
        if architecture.pretrained_encoder and architecture.pretrained_decoder:
            self.embedding = nn.Embedding.from_pretrained(torch.zeros(1, 1))  # only its device is read

    def prepare_training(self, sources: Sentences) -> None:
        if self.architecture.pretrained_encoder:
            self.encoder.cache_features(sources)

    def encode(self, source: Tensor, generator: Generator | None = None, denoise: float = 0.0) -> Posterior:
        """A pretrained encoder's features are cached, so `denoise` drops features instead of tokens."""
        if not self.architecture.pretrained_encoder:
            return super().encode(source, generator, denoise)
        features = self.encoder(source)
        if denoise and self.training:
            features = features * draw_dropout_mask(features, features.shape, min(denoise, 0.99), generator)
        return self._compute_posterior(features)

    def compute_token_losses(
        self,
        target: Tensor,
        z: Tensor,
        generator: Generator | None = None,
        word_dropout: Tensor | None = None,
        tail_rows: tuple[int, ...] | None = None,
    ) -> Tensor:
        if not self.architecture.pretrained_decoder:
            return super().compute_token_losses(target, z, generator, word_dropout, tail_rows)
        previous_ids = nn.functional.pad(target[:, :-1], (1, 0), value=EOS)
        if word_dropout is not None and self.training:
            previous_ids = mask_tokens(previous_ids, word_dropout, generator)
        hidden = self.decoder(previous_ids, z).flatten(0, 1).to(z.dtype)
        with torch.autocast(z.device.type, enabled=False):  # GPT-2's logits are near -100, too large for half precision
            losses = self.softmax.compute_losses(hidden, target.flatten().clamp(min=EOS), generator)
        return losses.view(target.shape) * (target != PAD)

    def advance(self, previous_ids: Tensor, z: Tensor, state: State | None) -> tuple[Tensor, State]:
        """A pretrained decoder's state is each layer's keys and values, stacked: (2, batch, head, time, size)."""
        if not self.architecture.pretrained_decoder:
            return super().advance(previous_ids, z, state)
        cache = import_transformers().DynamicCache([part.unbind() for part in state] if state else None)
        hidden = self.decoder(previous_ids.T, z, cache)
        return hidden.transpose(0, 1), tuple(torch.stack([layer.keys, layer.values]) for layer in cache.layers)

    def get_parameter_groups(self) -> ParameterGroups:
        groups = super().get_parameter_groups()
        if self.architecture.pretrained_decoder:
            groups.hidden_matrices.extend(self.decoder.parameters())
        return groups

    def get_inference_batch_size(self, step_count: int) -> int:
        if not self.architecture.pretrained_decoder:
            return super().get_inference_batch_size(step_count)
        return max(1, 512 // step_count)  # 512 rows of logits take 100 MB
