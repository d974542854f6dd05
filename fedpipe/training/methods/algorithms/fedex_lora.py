"""FedEx-LoRA (Singhal, Ponkshe and Vepakomma, arXiv:2410.09432): the exact mean of adapters.

A and B are averaged, and each frozen base weight gains (α/r)(mean(BᵢAᵢ) − B̄Ā). So the merged model
is the mean of the clients' merged models.
"""

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import SERVER_OPTIMIZER, Algorithm, because
from fedpipe.training.api.round import BYTES_PER_NUMBER, Round

# The names within one of peft's layers.
_BASE, _A, _B = "base_layer.weight", "lora_A.default.weight", "lora_B.default.weight"


class FedExLora(Algorithm):
    changes_frozen = (f"*.{_BASE}",)
    sends_more = True  # not in bytes, but the server needs each client's adapter
    refuses = because("its mean must be exact", *SERVER_OPTIMIZER)

    def on_setup(self, round: Round) -> None:
        module, shared = round.module(), round.layout.by_name(round.x)
        self._layers = {}
        for name, layer in module.named_modules():
            if not hasattr(layer, "base_layer"):
                continue
            is_whole = f"{name}.{_A}" in shared and f"{name}.{_B}" in shared
            if not is_whole or f"{name}.{_BASE}" not in round.frozen:
                raise FedpipeError(
                    f"`algorithm` fedex_lora cannot correct {name!r}. It needs linear layers or "
                    "convolutions with weights of their own, whose A and B are both trained and "
                    "sent. Change `lora_targets`, `freeze` or `personal`."
                )
            self._layers[name] = layer.scaling["default"], getattr(layer, "fan_in_fan_out", False)

    def run_round(self, round: Round) -> None:
        moves = round.train(round.cohort, each=True)["move"]
        p = moves.new_tensor(round.weights(round.cohort))
        round.step(mean := p @ moves)
        # As a covariance, the difference of the two products loses no digits.
        apart = round.layout.by_name(moves - mean)
        for name, (scale, is_transposed) in self._layers.items():
            a, b = (apart[f"{name}.{key}"].flatten(2) for key in (_A, _B))
            gain = (b * p[:, None, None]).transpose(0, 1).flatten(1) @ a.flatten(0, 1)
            base = round.frozen[f"{name}.{_BASE}"]
            base.add_((gain.T if is_transposed else gain).reshape(base.shape), alpha=scale)
            round.count_bytes(down=BYTES_PER_NUMBER * base.numel())
