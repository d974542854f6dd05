"""What can be said against a run's settings only once its model and its split are known."""

from fedpipe.data.federation import Federation
from fedpipe.errors import FedpipeError
from fedpipe.training.chain import Chain
from fedpipe.training.hook_checks import misspelt_hooks
from fedpipe.training.parts.context import Round


def check_run(round: Round, chain: Chain, fed: Federation) -> None:
    settings, warn = chain.settings, round.journal.warn
    if settings.sampling == "size" and settings.weighting == "samples":
        warn(
            "`sampling: size` with `weighting: samples` counts a client's size twice. For the "
            "optimum over all rows, set `weighting: uniform`."
        )
    if settings.dp_clip and fed.data.target_scale:
        warn(
            "the targets are standardised by the mean and deviation of the whole train part, and "
            "`epsilon` does not cover these."
        )
    for part in chain.users_parts:
        for text in misspelt_hooks(part):
            warn(text)
    sending = {"compress": "compress", "aggregator": "aggregator", "privacy": "dp_clip"}
    for key in (sending[slot] for slot in sending if slot in chain.parts and not len(round.x)):
        raise FedpipeError(
            f"`{key}` has no effect, as all of this model's parameters are personal. Leave it out."
        )
    if not len(fed.split.test.values):
        lacking = "no client has test rows of its own here, as with a language model"
        if settings.finetune_epochs:
            raise FedpipeError(f"`finetune_epochs` has no effect, as {lacking}. Leave it out.")
        if chain.on_evaluate:
            warn(f"the clients' own models are not scored, as {lacking}. Only the server's is.")
