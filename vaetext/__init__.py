"""Text autoencoders: the models, losses and metrics behind the vaetext notebooks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vaetext.corpora import corpus
    from vaetext.fitting import fit
    from vaetext.model import Model, load
    from vaetext.objectives import ELBO, AnnealedVAE, Autoencoder, KLTarget, StochasticWasserstein, Wasserstein
    from vaetext.sweeping import sweep

__all__ = [
    "ELBO", "AnnealedVAE", "Autoencoder", "KLTarget", "Model", "StochasticWasserstein", "Wasserstein",
    "corpus", "fit", "load", "sweep",
]  # fmt: skip
_MODULE_NAMES = {"corpus": "corpora", "fit": "fitting", "load": "model", "Model": "model", "sweep": "sweeping"}


def __getattr__(name: str) -> Any:
    """Import a name at its first use, because loading torch takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'vaetext' has no attribute {name!r}")
    module_name = _MODULE_NAMES.get(name, "objectives")
    return getattr(import_module(f"vaetext.{module_name}"), name)


def __dir__() -> list[str]:
    return __all__
