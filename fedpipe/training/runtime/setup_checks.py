"""What can be said against a run's settings only once its model and its split are known."""

from inspect import getattr_static

from fedpipe.errors import FedpipeError
from fedpipe.training.api.algorithm import Algorithm
from fedpipe.training.api.part import Part, overrides
from fedpipe.training.api.round import Round
from fedpipe.training.executor.chain import Chain
from fedpipe.training.executor.user_errors import mistake, names_in_code, refuse_misspelt_hooks
from fedpipe.training.settings.combinations import Way
from fedpipe.training.settings.requirements import check_clients


def check_run(round: Round, chain: Chain, scores_clients: bool) -> list[str]:
    """Raise if the run cannot go ahead, and return the warnings that its tables are to carry."""
    settings, rule, warnings = chain.settings, chain.parts.get("aggregator"), []
    check_clients(vars(settings), round.num_clients, rule)
    for part in chain.users_parts:
        refuse_misspelt_hooks(part)
    _refuse_hooks_that_would_never_run(chain)
    for slot, part in chain.parts.items():
        if slot != "algorithm":
            _refuse_algorithms_members(slot, part)
        if part.needs_cohort and overrides(part, Part, "on_send") and "attack" not in slot:
            # A slot's own class stands where it does by design, unless the run is private.
            way = Way.COHORT if any(part is one for one in chain.method_parts) else Way.QUERIES
            chain.allow(way, f"`needs_cohort` of {type(part).__name__}", (part, "on_send"))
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


def _refuse_algorithms_members(slot: str, part: Part) -> None:
    # A plain part may have a helper of such a name.
    helpers = set() if isinstance(part, Algorithm) else names_in_code(part)
    for name in vars(Algorithm):
        if name[0] == "_" or name in helpers or not hasattr(type(part), name):
            continue
        if getattr_static(type(part), name) != getattr_static(Algorithm, name):
            raise mistake(
                part,
                name,
                f"`{name}` of {type(part).__name__} would have no effect in `{slot}`, as only the "
                "`algorithm` has it. Give the class as the `algorithm`.",
            )


def _refuse_hooks_that_would_never_run(chain: Chain) -> None:
    for hook in ("poison", "attacks_in"):
        for part in (one for one in chain.overriding(hook) if one is not chain.attack):
            raise mistake(part, hook, f"`{hook}` of {type(part).__name__} needs the slot `attack`.")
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
