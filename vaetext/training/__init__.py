"""One training loop for every model and objective. Start reading at `Trainer.run`."""

from vaetext.training.config import TrainingConfig, ValidationMetric
from vaetext.training.devices import choose_device
from vaetext.training.initialization import create_network
from vaetext.training.jobs import interleave_jobs
from vaetext.training.trainer import Trainer

__all__ = ["Trainer", "TrainingConfig", "ValidationMetric", "choose_device", "create_network", "interleave_jobs"]
