"""FIC's network (CDUM, section 4.2.1), in torch for training and as ONNX for serving."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

EMBEDDING, EXPERTS, EXPERT_WIDTH, TOWER_WIDTH = 16, 3, 16, 8


class Mmoe(nn.Module):
    """Eq. 7's pooled embeddings into shared experts, with a gate and a tower per duration bucket.

    The input holds each field's shares of codes. Pooling the embeddings and the first layer after
    them are then both linear, and are applied as one matrix.
    """

    blocks: Tensor
    centre: Tensor
    gain: Tensor

    def __init__(
        self, fields: Mapping[str, int], centre: np.ndarray, gain: np.ndarray, typical: np.ndarray
    ) -> None:
        """`fields` gives each one's number of columns, and `typical` each bucket's mean label.

        Inputs are taken as `(x - centre) * gain`, which also folds into the first layer.
        """
        super().__init__()
        buckets, pooled = len(typical), EMBEDDING * len(fields)
        blocks = torch.block_diag(*(torch.ones(size, EMBEDDING) for size in fields.values()))
        self.register_buffer("blocks", blocks)
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float32))
        self.register_buffer("gain", torch.tensor(gain[:, None], dtype=torch.float32))
        self.embeddings = nn.Parameter(0.1 * torch.randn_like(blocks) * blocks)
        self.experts = nn.Linear(pooled, EXPERTS * EXPERT_WIDTH)
        self.gates = nn.Linear(pooled, buckets * EXPERTS)
        self.towers = nn.ModuleList(nn.Linear(EXPERT_WIDTH, TOWER_WIDTH) for _ in typical)
        # Starting from each bucket's mean, the network learns only what the data supports.
        self.heads = nn.Parameter(torch.zeros(buckets, TOWER_WIDTH))
        self.levels = nn.Parameter(torch.tensor(np.log(typical), dtype=torch.float32))

    def folded(self) -> dict[str, Tensor]:
        """Each layer as one matrix and one bias, with the towers side by side."""
        embeddings = self.embeddings * self.blocks * self.gain
        experts, gates = embeddings @ self.experts.weight.T, embeddings @ self.gates.weight.T
        return {
            "experts_w": experts,
            "experts_b": self.experts.bias - self.centre @ experts,
            "gates_w": gates,
            "gates_b": self.gates.bias - self.centre @ gates,
            "towers_w": torch.block_diag(
                *(tower.get_parameter("weight").T for tower in self.towers)
            ),
            "towers_b": torch.cat([tower.get_parameter("bias") for tower in self.towers]),
            "heads_w": torch.block_diag(*self.heads[:, :, None]),
            "heads_b": self.levels,
        }

    def reliance(self) -> Tensor:
        """A group lasso over the inputs: most codes tell nothing, and labels are very noisy."""
        first_layer = torch.cat([self.experts.weight, self.gates.weight])
        return ((self.embeddings * self.blocks) @ first_layer.T).norm(dim=1).sum()

    def forward(self, features: Tensor) -> Tensor:
        """r̂ for each bucket."""
        weights, rows = self.folded(), len(features)

        def layer(name: str, values: Tensor) -> Tensor:
            return torch.addmm(weights[f"{name}_b"], values, weights[f"{name}_w"])

        experts = layer("experts", features).relu().view(rows, 1, EXPERTS, EXPERT_WIDTH)
        gates = layer("gates", features).view(rows, -1, EXPERTS, 1).softmax(2)
        towers = layer("towers", (gates * experts).sum(2).flatten(1)).relu()
        return layer("heads", towers).exp()


def masked_huber(network: nn.Module, features: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6 with δ = 1, over the buckets that a request showed. The others' labels are NaN."""
    shown = ~labels.isnan()
    losses = nn.functional.huber_loss(network(features), labels.nan_to_num(), reduction="none")
    return (losses * shown).sum() / shown.sum().clamp(min=1)


# Each request goes through twice, as it is and as usual: the first layers hold both side by side.
_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
fic (double[requests, {width}] features) => (
    double[requests, {buckets}] interest, double[requests, {buckets}] mood
) {{
    expert_inputs = Gemm(features, experts_w, experts_b)
    expert_outputs = Relu(expert_inputs)
    experts = Reshape(expert_outputs, experts_shape)
    gate_inputs = Gemm(features, gates_w, gates_b)
    gate_logits = Reshape(gate_inputs, gates_shape)
    gates = Softmax(gate_logits)
    mixtures = MatMul(gates, experts)
    side_by_side = Reshape(mixtures, towers_shape)
    tower_inputs = Gemm(side_by_side, towers_w, towers_b)
    towers = Relu(tower_inputs)
    both = Reshape(towers, heads_shape)
    log_interest = Gemm(both, heads_w, heads_b)
    interest = Exp(log_interest)
    mood = MatMul(both, mood_w)
}}
"""


def to_onnx(network: Mmoe, passing: np.ndarray, taste_spread: float) -> bytes:
    """A graph from features to `interest` (r̂) and `mood`.

    The usual r̂ is the network's with the `passing` columns at zero. A bucket's mood is the log of
    r̂ over the usual one, less the mean over buckets, in units of `taste_spread`. The graph is in
    double precision, so that one request alone and in a batch get the same answer.
    """
    weights = {name: value.detach().double().numpy() for name, value in network.folded().items()}
    heads, buckets = weights["heads_w"], len(network.levels)
    for name in ("experts", "gates"):
        actual = weights[f"{name}_w"]
        weights[f"{name}_w"] = np.hstack([actual, actual * ~passing[:, None]])
        weights[f"{name}_b"] = np.tile(weights[f"{name}_b"], 2)
    centred = heads @ (np.eye(buckets) - 1 / buckets) / taste_spread
    weights |= {
        "heads_w": np.vstack([heads, 0 * heads]),
        "mood_w": np.vstack([centred, -centred]),
        "experts_shape": np.array([-1, EXPERTS, EXPERT_WIDTH]),
        "gates_shape": np.array([-1, buckets, EXPERTS]),
        "towers_shape": np.array([-1, buckets * EXPERT_WIDTH]),
        "heads_shape": np.array([-1, 2 * buckets * TOWER_WIDTH]),
    }
    model = onnx.parser.parse_model(_GRAPH.format(width=len(passing), buckets=buckets))
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in weights.items())
    return model.SerializeToString()
