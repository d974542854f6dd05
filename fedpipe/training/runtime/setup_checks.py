"""What can be said against a run's settings only once its model and its split are known."""

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import overrides
from fedpipe.training.api.round import Round
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.user_errors import mistake, refuse_misspelt_hooks
from fedpipe.training.settings.requirements import check_clients


def check_run(round: Round, chain: Chain, scores_clients: bool) -> list[str]:
    """Raise if the run cannot go ahead, and return the warnings that its tables are to carry."""
    settings, rule, warnings = chain.settings, chain.parts.get("aggregator"), []
    check_clients(vars(settings), round.num_clients, rule)
    for part in chain.users_parts:
        refuse_misspelt_hooks(part)
    _refuse_hooks_that_would_never_run(chain)
    sending = {"compress": "compress", "aggregator": "aggregator", "privacy": "dp_clip"}
    for key in (sending[slot] for slot in sending if slot in chain.parts and not len(round.x)):
        raise FedpipeError(
            f"`{key}` has no effect, as all of this model's parameters are personal. Leave it out."
        )
    if not scores_clients:
        lacking = "no client has test rows of its own, as with a language model or new test users"
        if settings.finetune_epochs:
            raise FedpipeError(f"`finetune_epochs` has no effect, as {lacking}. Leave it out.")
        if chain.has_own_models:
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


def _refuse_hooks_that_would_never_run(chain: Chain) -> None:
    for part in (one for one in chain.overriding("poison") if one is not chain.attack):
        raise mistake(part, "poison", f"`poison` of {type(part).__name__} needs the slot `attack`.")
    if not chain.has_own_loop:
        return
    algorithm, hooks = chain.algorithm, ("on_scores", "on_loss", "on_gradient")
    unused = [(part, hook) for hook in hooks for part in chain.overriding(hook)]
    unused += [
        (algorithm, h) for h in ("on_train", "direction") if overrides(algorithm, Algorithm, h)
    ]
    unused += [(algorithm, "needs_gradient")] * algorithm.needs_gradient
    for part, hook in unused:
        raise mistake(
            part,
            hook,
            f"`{hook}` of {type(part).__name__} would have no effect, as `train_client` of "
            f"{type(algorithm).__name__} takes its own steps. Do its work in that loop.",
        )
