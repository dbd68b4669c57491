"""The stored form of architectures, training configs and objectives: in model files, records, `fit.json` and run names.

`SCHEMAS` is the file format. A class or a field may be renamed, and its Python default changed, but a type tag, a
stored key and a frozen default never change. A new field gets an entry whose default gives the earlier behaviour.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import MISSING, fields
from operator import itemgetter
from typing import Any, NamedTuple

from vaetext import objectives
from vaetext.networks import Architecture
from vaetext.training import TrainingConfig, ValidationMetric


class Codec(NamedTuple):
    """Converts an attribute's value to its stored JSON value, and back."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


IDENTITY = Codec(lambda value: value, lambda value: value)
NONE_AS_ZERO = Codec(lambda value: value or 0, lambda value: value or None)


def create_boolean_codec(true_value: str, false_value: str) -> Codec:
    """Store a choice between two strings as a boolean."""
    return Codec(lambda value: value == true_value, lambda flag: true_value if flag else false_value)


def encode_metric(metric: ValidationMetric | None) -> str:
    if metric is None:
        return ""
    return f"+{metric.name}" if metric.maximize else metric.name


def decode_metric(text: str) -> ValidationMetric | None:
    if not text:
        return None
    return ValidationMetric(text.removeprefix("+"), maximize=text.startswith("+"))


class StoredField(NamedTuple):
    key: str
    default: Any = MISSING  # the stored value of an absent key
    codec: Codec = IDENTITY
    derive_default: Callable[[dict[str, Any]], Any] | None = None  # computes it from the preceding keys' values

    def get_default(self, preceding_values: dict[str, Any]) -> Any:
        return self.derive_default(preceding_values) if self.derive_default else self.default


class Schema(NamedTuple):
    tag: str
    fields: dict[str, StoredField]  # by attribute name, in stored order


ARCHITECTURE_FIELDS = {
    "embedding": StoredField("embedding"),
    "encoder_size": StoredField("encoder_size"),
    "decoder_size": StoredField("decoder_size"),
    "latent": StoredField("latent"),
    "encoder": StoredField("encoder", "forward"),
    "decoder": StoredField("decoder", "forward"),
    "noise": StoredField("noise", 0),
    "input_dropout": StoredField("input_dropout", 0.0),
    "output_dropout": StoredField("output_dropout", 0.0),
    "adaptive_softmax": StoredField("adaptive_softmax", False),
    "embedding_sd": StoredField("embedding_sd", 0.0),
    "layer_norm": StoredField("layer_norm", False),
    "log_sigma": StoredField("log_sigma", False),
    "reverse_reads_eos_first": StoredField("reverse_reads_eos_first", False),
    "start_token": StoredField("start_token", False),
    "dropout_per_direction": StoredField("dropout_per_direction", False),
    "word2vec": StoredField("word2vec", False),
    "max_tokens": StoredField("max_tokens", 0),
    "embedding_dropout": StoredField("embedding_dropout", 0.0),
    "tied_embeddings": StoredField("tied_embeddings", False),
    "pretrained_encoder": StoredField("pretrained_encoder", ""),
    "pretrained_decoder": StoredField("pretrained_decoder", ""),
    "decoder_layers": StoredField("decoder_layers", 0),
}
# "fast" stores the schedule. It also sets the defaults of "muon", "mixed_precision" and "drop_last".
TRAINING_FIELDS = {
    "sentence_count": StoredField("sentences", 0, NONE_AS_ZERO),
    "epochs": StoredField("epochs", 0, NONE_AS_ZERO),
    "schedule": StoredField("fast", True, create_boolean_codec("warmup_stable_decay", "exponential")),
    "batch_size": StoredField("batch", 256),
    "learning_rate": StoredField("rate", 0.01),
    "weight_decay": StoredField("weight_decay", 0.0),
    "muon_inputs": StoredField("muon_inputs", False),
    "batch_order": StoredField("order", "random"),
    "clip_norm": StoredField("clip_norm", 5.0, NONE_AS_ZERO),
    "clip_value": StoredField("clip_value", 0, NONE_AS_ZERO),
    "epoch_decay": StoredField("epoch_decay", 1.0),
    "early_stopping": StoredField("early_stopping", False),
    "keep_best": StoredField("keep_best", "", Codec(encode_metric, decode_metric)),
    "validation_count": StoredField("checks", 10, NONE_AS_ZERO),
    "validation_size": StoredField("validation", 2048, NONE_AS_ZERO),
    "optimizer": StoredField("muon", codec=create_boolean_codec("muon", "adamw"), derive_default=itemgetter("fast")),
    "adam_epsilon": StoredField("epsilon", 1e-7),
    "mixed_precision": StoredField("mixed_precision", derive_default=itemgetter("fast")),
    "drop_last": StoredField("drop_last", derive_default=lambda stored: stored["fast"] or stored["order"] == "fixed"),
}
OBJECTIVE_FIELDS = {
    "word_dropout": StoredField("word_dropout", 0.0),
    "denoise": StoredField("denoise", 0.0),
}
KL_TARGET_FIELDS = OBJECTIVE_FIELDS | {
    "c": StoredField("c"),
    "ramp": StoredField("ramp", 0.0),
}
ELBO_FIELDS = OBJECTIVE_FIELDS | {
    "beta": StoredField("beta", 1.0),
    "anneal": StoredField("anneal", 0.0),
    "cycles": StoredField("cycles", 1),
    "free_bits": StoredField("free_bits", 0.0),
}
ANNEALED_VAE_FIELDS = OBJECTIVE_FIELDS | {
    "freeze": StoredField("freeze", 3000),
    "anneal": StoredField("anneal", 0.0),
}
WASSERSTEIN_FIELDS = OBJECTIVE_FIELDS | {"mmd": StoredField("mmd", 3.0)}
STOCHASTIC_WASSERSTEIN_FIELDS = WASSERSTEIN_FIELDS | {"kl": StoredField("kl", 0.01)}

SCHEMAS: dict[type, Schema] = {
    Architecture: Schema("Architecture", ARCHITECTURE_FIELDS),
    TrainingConfig: Schema("Recipe", TRAINING_FIELDS),
    objectives.Objective: Schema("Objective", OBJECTIVE_FIELDS),
    objectives.Autoencoder: Schema("Autoencoder", OBJECTIVE_FIELDS),
    objectives.KLTarget: Schema("KLTarget", KL_TARGET_FIELDS),
    objectives.ELBO: Schema("ELBO", ELBO_FIELDS),
    objectives.AnnealedVAE: Schema("AnnealedVAE", ANNEALED_VAE_FIELDS),
    objectives.Wasserstein: Schema("Wasserstein", WASSERSTEIN_FIELDS),
    objectives.StochasticWasserstein: Schema("StochasticWasserstein", STOCHASTIC_WASSERSTEIN_FIELDS),
}


def get_schema(config_class: type) -> Schema:
    """Return the entry in `SCHEMAS`, or derive one for a user's subclass.

    A user's defaults are not frozen, so all of their numbers and strings are stored.
    """
    if config_class in SCHEMAS:
        return SCHEMAS[config_class]
    inherited = next(SCHEMAS[base].fields for base in config_class.__mro__ if base in SCHEMAS)
    stored_fields = {}
    for field in fields(config_class):
        key = inherited[field.name].key if field.name in inherited else field.name
        is_scalar = isinstance(field.default, int | float | str | None)
        if field.init:
            stored_fields[field.name] = StoredField(key, MISSING if is_scalar else field.default)
    tag = config_class.__name__
    if any(tag == schema.tag for schema in SCHEMAS.values()):
        tag = f"{config_class.__module__}.{tag}"
    return Schema(tag, stored_fields)


def serialize_config(config: Any) -> dict[str, Any]:
    """Return the type tag and the fields that differ from their frozen defaults."""
    schema = get_schema(type(config))
    unlisted = [field.name for field in fields(config) if field.init and field.name not in schema.fields]
    if unlisted:
        raise TypeError(f"vaetext.settings.SCHEMAS has no entry for the fields {unlisted} of {schema.tag}.")
    stored: dict[str, Any] = {"type": schema.tag}
    values: dict[str, Any] = {}  # by key, defaults included
    for name, field in schema.fields.items():
        value = field.codec.encode(getattr(config, name))
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # 15 and 15.0 must hash equally
        if value != field.get_default(values):
            stored[field.key] = value
        values[field.key] = value
    return stored


def find_config_class(base: type, tag: str) -> type:
    """Return the subclass of `base` with type tag `tag`. Of redefined classes, the latest is returned."""
    classes = [base]
    for config_class in classes:
        classes += config_class.__subclasses__()
    for config_class in reversed(classes):
        if get_schema(config_class).tag == tag:
            return config_class
    raise LookupError(f"no imported {base.__name__} class is named {tag!r}; import or define it before loading")


def deserialize_config(base: type, stored: dict[str, Any]) -> Any:
    """Invert `serialize_config`, for `base` or any subclass. An absent key takes its frozen default."""
    config_class = find_config_class(base, stored["type"])
    values: dict[str, Any] = {}  # by key, defaults included
    arguments = {}
    for name, field in get_schema(config_class).fields.items():
        value = stored.get(field.key, field.get_default(values))
        if value is not MISSING:
            values[field.key] = value
            arguments[name] = field.codec.decode(value)
    unknown_keys = stored.keys() - values.keys() - {"type"}
    if unknown_keys:
        raise ValueError(f"{stored['type']} has unknown keys {sorted(unknown_keys)}")
    return config_class(**arguments)


def hash_config(stored: Any) -> str:
    """Return 10 hexadecimal digits of the SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:10]
