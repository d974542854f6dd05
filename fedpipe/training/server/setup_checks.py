"""What can be said against a run's settings only once its model and its split are known."""

from fedpipe.errors import FedpipeError
from fedpipe.training.chain import Chain
from fedpipe.training.hook_checks import refuse_misspelt_hooks
from fedpipe.training.parts.context import Round
from fedpipe.training.requirements import check_clients


def check_run(round: Round, chain: Chain, scores_clients: bool) -> list[str]:
    """Raise if the run cannot go ahead, and return the warnings that its tables are to carry."""
    settings, rule, warnings = chain.settings, chain.parts.get("aggregator"), []
    check_clients(vars(settings), round.num_clients, rule)
    for part in chain.users_parts:
        refuse_misspelt_hooks(part)
    sending = {"compress": "compress", "aggregator": "aggregator", "privacy": "dp_clip"}
    for key in (sending[slot] for slot in sending if slot in chain.parts and not len(round.x)):
        raise FedpipeError(
            f"`{key}` has no effect, as all of this model's parameters are personal. Leave it out."
        )
    if not scores_clients:
        lacking = "no client has test rows of its own, as with a language model or new test users"
        if settings.finetune_epochs:
            raise FedpipeError(f"`finetune_epochs` has no effect, as {lacking}. Leave it out.")
        if chain.on_evaluate:
            warnings.append(f"the clients' own models are not scored, as {lacking}.")
    if rule and rule.f is None and (attackers := settings.attackers):
        clients, extra = len(round.population.ids), attackers * settings.extra_attackers
        drawn = settings.buffer or settings.clients_per_round or clients
        usual, n = extra or attackers * drawn / clients, drawn + extra
        if usual > (most := max(0, rule.bears(n))):
            warnings.append(
                f"{settings.aggregator} bears only {most} of the {usual:.3g} attackers among {n} "
                f"clients, so its `f` is {most}."
            )
    return warnings
