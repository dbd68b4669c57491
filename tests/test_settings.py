"""The stored form of configurations does not depend on Python names or defaults."""

import json
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, make_dataclass
from itertools import product

import pytest

from vaetext import settings
from vaetext.networks import Architecture
from vaetext.objectives import ELBO, KLTarget, Objective
from vaetext.settings import SCHEMAS, Schema, StoredField, deserialize_config, hash_config, serialize_config
from vaetext.training import TrainingConfig, ValidationMetric


def list_package_classes():
    classes = [Architecture, TrainingConfig, Objective]
    for config_class in classes:
        classes += config_class.__subclasses__()
    return [config_class for config_class in classes if config_class.__module__.startswith("vaetext.")]


@pytest.mark.parametrize("config_class", list_package_classes())
def test_every_field_has_a_schema_entry(config_class):
    stored_fields = SCHEMAS[config_class].fields
    assert set(stored_fields) == {field.name for field in fields(config_class)}
    assert len({"type", *(field.key for field in stored_fields.values())}) == len(stored_fields) + 1


def test_type_tags_are_unique():
    assert len({schema.tag for schema in SCHEMAS.values()}) == len(SCHEMAS)


def test_field_without_schema_entry_is_rejected(monkeypatch):
    monkeypatch.delitem(settings.TRAINING_FIELDS, "validation_count")
    with pytest.raises(TypeError, match="validation_count"):
        serialize_config(TrainingConfig())


def test_changed_python_default_changes_the_hash_and_not_stored_values(monkeypatch):
    stored = serialize_config(TrainingConfig())
    monkeypatch.setitem(TrainingConfig.__init__.__kwdefaults__, "learning_rate", 0.5)
    monkeypatch.setattr(TrainingConfig.__dataclass_fields__["learning_rate"], "default", 0.5)
    assert TrainingConfig().learning_rate == 0.5
    assert hash_config(serialize_config(TrainingConfig())) != hash_config(stored)
    assert deserialize_config(TrainingConfig, stored).learning_rate == 0.01


def test_renamed_class_and_new_field_keep_the_stored_form(monkeypatch):
    @dataclass
    class Renamed:
        hidden_size: int
        added_option: float = 0.5

    schema = Schema("Original", {"hidden_size": StoredField("size"), "added_option": StoredField("added", 0.5)})
    monkeypatch.setitem(SCHEMAS, Renamed, schema)
    assert serialize_config(Renamed(3)) == {"type": "Original", "size": 3}
    assert deserialize_config(Renamed, {"type": "Original", "size": 3, "added": 1}) == Renamed(3, 1)


def define_objective(name, base=Objective, **defaults):
    return make_dataclass(name, [(key, float, value) for key, value in defaults.items()], bases=(base,), frozen=True)


def test_user_objective_keeps_its_values_when_its_default_changes():
    stored = serialize_config(define_objective("Redefined", weight=2.0)())
    redefined = define_objective("Redefined", weight=3.0)
    assert serialize_config(redefined()) != stored
    assert deserialize_config(Objective, stored) == redefined(2.0)


def test_user_objective_stored_without_defaults_takes_those_of_its_class():
    overriding = define_objective("Overriding", ELBO, beta=0.5)
    assert deserialize_config(Objective, {"type": "Overriding"}) == overriding(beta=0.5)


def test_user_objective_may_have_a_function_as_a_default():
    @dataclass(frozen=True)
    class Penalized(Objective):
        penalty: Callable = abs

        def __post_init__(self):
            pass

    assert deserialize_config(Objective, json.loads(json.dumps(serialize_config(Penalized())))) == Penalized()


def test_user_objective_does_not_shadow_a_built_in_one():
    shadowing = define_objective("KLTarget", c=MISSING)
    for objective in (shadowing(3), KLTarget(3)):
        assert deserialize_config(Objective, serialize_config(objective)) == objective


@pytest.mark.parametrize(("stored", "name"), [({"type": "Absent"}, "Absent"), ({"type": "ELBO", "gamma": 1}, "gamma")])
def test_unknown_tag_or_key_is_named(stored, name):
    with pytest.raises((LookupError, ValueError), match=name):
        deserialize_config(Objective, stored)


TRAINING_CHOICES = {
    "optimizer": ["muon", "adamw"],
    "schedule": ["warmup_stable_decay", "exponential"],
    "mixed_precision": [True, False],
    "drop_last": [True, False],
    "batch_order": ["random", "length", "fixed"],
    "keep_best": [None, ValidationMetric("loss"), ValidationMetric("loss", maximize=True)],
    "clip_norm": [None, 5.0],
    "clip_value": [None, 5.0],
    "validation_count": [None, 10],
    "validation_size": [None, 2048],
}


def test_every_combination_of_training_fields_round_trips_and_hashes_distinctly():
    combinations = list(product(*TRAINING_CHOICES.values()))
    hashes = set()
    for values in combinations:
        config = TrainingConfig(**dict(zip(TRAINING_CHOICES, values, strict=True)))
        stored = json.loads(json.dumps(serialize_config(config)))
        assert deserialize_config(TrainingConfig, stored) == config
        hashes.add(hash_config(stored))
    assert len(hashes) == len(combinations)


PLAIN_ADAM = {"optimizer": "adamw", "schedule": "exponential", "mixed_precision": False}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"optimizer": "adamw", "adam_epsilon": 1e-8}, {"muon": False, "epsilon": 1e-8}),
        (PLAIN_ADAM | {"drop_last": False}, {"fast": False}),
        (PLAIN_ADAM | {"batch_order": "fixed"}, {"fast": False, "order": "fixed"}),
        ({"keep_best": ValidationMetric("bleu2", maximize=True)}, {"keep_best": "+bleu2"}),
        ({"clip_norm": None, "validation_count": None}, {"clip_norm": 0, "checks": 0}),
        ({"epochs": 2.0, "validation_size": None}, {"epochs": 2, "validation": 0}),
    ],
)
def test_training_config_keeps_its_stored_keys_and_values(options, expected):
    assert json.dumps(serialize_config(TrainingConfig(**options))) == json.dumps({"type": "Recipe"} | expected)
