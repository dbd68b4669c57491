"""AdamW, optionally with Muon (Jordan et al., 2024) for the hidden matrices.

`torch.optim.Muon` always computes in bfloat16, which is about 70 times slower on a CPU that emulates it. It also reads
the learning rate on the host, which a CUDA graph cannot capture.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from vaetext.networks import Network
from vaetext.training.config import TrainingConfig

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value of `matrix` towards 1, by Newton-Schulz iteration."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix  # so that the Gram matrix is the smaller one
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)  # b G + c G²
        x = torch.addmm(x, polynomial, x, beta=a)  # a X + (b G + c G²) X
    return x.T if is_tall else x


def select_muon_columns(network: Network, config: TrainingConfig) -> dict[Tensor, int]:
    """Return the parameters that Muon updates, each with the number of its leading columns that this covers."""
    if config.optimizer != "muon":
        return {}
    groups = network.get_parameter_groups()
    column_counts: dict[Tensor, int] = {matrix: matrix.shape[1] for matrix in groups.hidden_matrices}
    if config.muon_inputs:
        for matrix in groups.input_matrices:
            column_counts[matrix] = network.architecture.embedding
    return column_counts


class MuonAdamW:
    """Updates the trainable parameters of `network`. Muon orthogonalizes in `dtype`.

    The keys of `state` are part of the checkpoint format.
    """

    def __init__(self, network: Network, config: TrainingConfig, dtype: torch.dtype) -> None:
        self.config = config
        self.dtype = dtype
        self.parameters = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self.muon_column_counts: dict[str, int] = {}
        self.adamw_names: list[str] = []  # includes the matrices that Muon covers only in part
        self.state: dict[str, Tensor] = {}

        muon_columns = select_muon_columns(network, config)
        for name, parameter in self.parameters.items():
            column_count = muon_columns.get(parameter)
            if column_count is not None:
                self.muon_column_counts[name] = column_count
                self.state[f"momentum.{name}"] = torch.zeros_like(parameter[:, :column_count])
            if column_count != parameter.shape[-1]:
                self.adamw_names.append(name)
                self.state[f"mean.{name}"] = torch.zeros_like(parameter)
                self.state[f"square.{name}"] = torch.zeros_like(parameter)
                self.state[f"steps.{name}"] = parameter.new_zeros(())

    @torch.no_grad()
    def step(self, learning_rate: Tensor, loss_scale: float) -> None:
        """Update the parameters, and clear their gradients.

        The gradients are `loss_scale` times too large. Both methods are scale-invariant, so only the clipping
        thresholds and Adam's epsilon are scaled to match.
        """
        self._clip_gradients(loss_scale)
        gradients = {name: parameter.grad for name, parameter in self.parameters.items() if parameter.grad is not None}
        for name in self.muon_column_counts:
            self._apply_muon(name, gradients[name], learning_rate)

        names = [name for name in self.adamw_names if name in gradients]
        matrix_gradients = {name: gradients[name] for name in names if gradients[name].dim() > 1}
        vector_gradients = {name: gradients[name] for name in names if gradients[name].dim() == 1}
        epsilon = self.config.adam_epsilon * loss_scale
        self._apply_adamw(matrix_gradients, learning_rate, epsilon, self.config.weight_decay)
        self._apply_adamw(vector_gradients, learning_rate, epsilon, weight_decay=0.0)
        for parameter in self.parameters.values():
            parameter.grad = None

    def _clip_gradients(self, loss_scale: float) -> None:
        parameters = list(self.parameters.values())
        if self.config.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(parameters, self.config.clip_norm * loss_scale, foreach=True)
        if self.config.clip_value is not None:
            torch.nn.utils.clip_grad_value_(parameters, self.config.clip_value * loss_scale, foreach=True)

    def _apply_muon(self, name: str, full_gradient: Tensor, learning_rate: Tensor) -> None:
        column_count = self.muon_column_counts[name]
        weight = self.parameters[name][:, :column_count]
        gradient = full_gradient[:, :column_count]
        momentum = self.state[f"momentum.{name}"]
        momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
        nesterov_momentum = gradient.lerp(momentum, MUON_MOMENTUM)
        update = orthogonalize_matrix(nesterov_momentum.to(self.dtype))
        if name in self.adamw_names:
            gradient.zero_()  # AdamW updates the other columns, and only decays these
        elif self.config.weight_decay:
            weight.mul_(1 - learning_rate * self.config.weight_decay)
        scale = 0.2 * max(weight.shape) ** 0.5  # matches the RMS of an AdamW update
        weight.addcmul_(update, learning_rate, value=-scale)

    def _apply_adamw(
        self, gradients: dict[str, Tensor], learning_rate: Tensor, epsilon: float, weight_decay: float
    ) -> None:
        adamw(
            params=[self.parameters[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.state[f"mean.{name}"] for name in gradients],
            exp_avg_sqs=[self.state[f"square.{name}"] for name in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self.state[f"steps.{name}"] for name in gradients],
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=epsilon,
            weight_decay=weight_decay,
            fused=True,
            amsgrad=False,
            maximize=False,
        )
