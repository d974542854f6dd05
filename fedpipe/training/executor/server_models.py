"""The models that the server holds, and their entries in a checkpoint."""

from collections.abc import Collection, Mapping

from torch import Tensor

from fedpipe.errors import FedpipeError
from fedpipe.training.api.round import Model


class ServerModels:
    """The `current` model, the run's `first`, and the earlier ones that clients still work from."""

    def __init__(self, first: Model) -> None:
        self.current = self.first = first
        self._earlier: dict[int, Model] = {}

    def at_start_of(self, number: int) -> Model:
        return self._earlier.get(number, self.current)

    def advance(self, model: Model, under_way: Collection[int]) -> None:
        """End a round with `model`. Some clients started in the rounds `under_way`."""
        self._earlier = {started: self.at_start_of(started) for started in sorted(under_way)}
        self.current = model

    def state_dict(self, with_first: bool) -> dict[str, Tensor]:
        models = {"model": self.current, **{f"model {n}": m for n, m in self._earlier.items()}}
        models |= {"first model": self.first} if with_first else {}
        return {
            f"{name}/{key}": tensor
            for name, model in models.items()
            for key, tensor in zip(("x", "buffers"), model, strict=True)
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        device = self.current.parameters.device

        def stored(name: str) -> Model:
            return Model(state[f"{name}/x"].to(device), state[f"{name}/buffers"].to(device))

        current = stored("model")
        if [t.shape for t in current] != [t.shape for t in self.current]:
            raise FedpipeError(
                "the checkpoint is of a model of another size, so the model's code has changed. "
                "Change the code back, or choose another --out."
            )
        self.current = current
        self.first = stored("first model") if "first model/x" in state else self.first
        earlier = {key.split("/")[0] for key in state if key.startswith("model ")}
        self._earlier = {int(name.split()[1]): stored(name) for name in earlier}
