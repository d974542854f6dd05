import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe import FedpipeError
from fedpipe.data.sampling.round_plan import plan_round
from fedpipe.store.ragged import Ragged


def clients_of(sizes):
    return Ragged.from_sizes(np.arange(sum(sizes))[::-1] * 3, sizes)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=5), st.integers(1, 12), st.integers(1, 3))
def test_each_pass_has_each_row_once_and_ends_in_a_short_batch(sizes, batch_size, epochs):
    clients, cohort = clients_of(sizes), list(range(len(sizes)))[::-1]
    shared = {"seed": 1, "round": 2, "batch_size": batch_size}
    plan = plan_round(clients, cohort, epochs=epochs, **shared)
    by_steps = plan_round(clients, cohort, steps=4, **shared)
    assert plan.rows.shape == plan.draws.shape == (plan.steps.max(), len(sizes), batch_size)
    for position, client in enumerate(cohort):
        rows, client_rows = plan.rows[:, position], clients[client]
        one_pass = [
            len(client_rows[i : i + batch_size]) for i in range(0, len(client_rows), batch_size)
        ]
        filled = one_pass * epochs + [0] * (len(rows) - epochs * len(one_pass))
        assert ((rows >= 0) == (np.arange(batch_size) < np.reshape(filled, (-1, 1)))).all()
        assert plan.steps[position] == epochs * len(one_pass)
        assert (np.sort(rows[rows >= 0].reshape(epochs, -1)) == np.sort(client_rows)).all()

        alone = plan_round(clients, [client], steps=4, **shared)
        assert by_steps.steps[position] == len(alone.rows) == (4 if len(client_rows) else 0)
        for whole, steps in (plan, min(4, plan.steps[position])), (by_steps, len(alone.rows)):
            assert (whole.rows[:steps, position] == alone.rows[:steps, 0]).all()
            assert (whole.draws[:steps, position] == alone.draws[:steps, 0]).all()


def test_seed_purpose_round_client_and_pass_each_change_the_order_and_the_draws():
    clients = Ragged.from_lists([range(50)] * 2)
    base = {"seed": 0, "round": 0, "batch_size": 50, "epochs": 2}
    changes = [{}, {"seed": 1}, {"round": 1}, {"purpose": "other"}]
    plans = [plan_round(clients, [0, 1], **base | change) for change in changes]
    assert len(np.unique(np.reshape([plan.rows for plan in plans], (16, 50)), axis=0)) == 16
    assert len(np.unique([plan.draws for plan in plans])) == 16 * 50


def test_the_order_is_pinned():
    """A change here changes every run's result, and breaks resuming from old checkpoints."""
    plan = plan_round(Ragged.from_lists([range(10)]), [0], seed=0, round=0, batch_size=10, steps=1)
    assert (plan.rows.ravel().tolist(), plan.draws[0, 0, 0]) == (
        [7, 0, 2, 6, 5, 1, 4, 8, 3, 9],
        -8944754733630298598,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cohort": [2]}, "no client 2"),
        ({"cohort": [-1]}, "no client -1"),
        ({"cohort": [0.5]}, "whole numbers"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 1}, "either"),
        ({"steps": 0}, "steps"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"cohort": [0], "seed": 0, "round": 0, "batch_size": 2, "steps": 1}
    with pytest.raises(FedpipeError, match=message):
        plan_round(clients_of([3, 4]), **good | change)
