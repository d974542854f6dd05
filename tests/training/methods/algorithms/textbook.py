"""The algorithms as one would first write them: a client at a time, on the public loader."""

import copy

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def gradient(model, at, batches):
    """Return the gradient `(parameters,)` at `at` of the mean loss over all rows of `batches`."""
    vector_to_parameters(at.clone(), model.parameters())
    total = sum(cross_entropy(model(x), y, reduction="sum") for x, y in batches)
    loss = total / sum(len(y) for _, y in batches)
    return parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))


def reference_parameters(
    fed, model, cohorts, algorithm, *, lr, momentum=0, weight_decay=0, clip=None, **flags
):
    """Return the final parameters `(parameters,)`, with two epochs a round in batches of 16."""
    model, loader = copy.deepcopy(model), fed.train_loader(16)
    x = parameters_to_vector(model.parameters()).detach()
    controls = torch.zeros(fed.num_clients, len(x))
    w = torch.tensor([float(len(fed.client(i))) for i in range(fed.num_clients)])
    w = torch.ones_like(w) if flags.get("weighting") == "uniform" else w
    defaults = {"beta1": 0.9, "beta2": 0.99, "tau": 1e-3}
    beta1, beta2, tau = (defaults | flags.get("server_opt_args", {})).values()
    m, v = torch.zeros_like(x), torch.full_like(x, tau**2)
    for number, cohort in enumerate(cohorts, 1):
        c, local_models, effective_steps, means, full = w @ controls / w.sum(), [], [], [], {}
        p = w[cohort] / w[cohort].sum()
        batches = {}
        for i in cohort:
            loader.set_clients([i], round=number)
            batches[i] = [loader.next() for _ in range(2 * len(loader))]
            full[i] = gradient(model, x, batches[i])
        cohort_gradient = p @ torch.stack(list(full.values()))
        for i in cohort:
            y, buffer, raw, velocity, effective = x, 0, [], 0, 0
            for batch in batches[i]:
                raw.append(gradient(model, x if algorithm == "minibatch" else y, [batch]))
                d = raw[-1] + weight_decay * y + flags.get("prox_mu", 0) * (y - x)
                corrections = {"scaffold": c - controls[i], "episode": cohort_gradient - full[i]}
                correction = corrections.get(algorithm.replace("episodepp", "scaffold"), 0)
                triggers = {"episode": cohort_gradient, "episodepp": c if number > 1 else d}
                z = triggers.get(algorithm, d + correction)
                scale = clip / lr / (d + correction).norm() if clip and z.norm() > clip / lr else 1
                buffer = momentum * buffer + scale * d
                y = y - lr * (buffer + scale * correction)
                velocity = momentum * velocity + 1
                effective += velocity
            local_models.append(y)
            effective_steps.append(effective)
            means.append(sum(raw) / len(raw))
        controls[cohort] = torch.stack(means)
        delta = x - p @ torch.stack(local_models)
        if algorithm == "fednova":
            a = torch.tensor(effective_steps).float()
            delta = (p @ a) * (p @ ((x - torch.stack(local_models)) / a[:, None]))
        if algorithm == "minibatch":
            delta = lr * (p @ torch.stack(means) + weight_decay * x)
        if "server_opt" in flags:
            m = beta1 * m + (1 - beta1) * delta
            yogi = v - (1 - beta2) * delta**2 * (v - delta**2).sign()
            v = yogi if flags["server_opt"] == "yogi" else beta2 * v + (1 - beta2) * delta**2
            x = x - 0.01 * m / (v.sqrt() + tau)
        else:
            m = flags.get("server_momentum", 0) * m + delta
            x = x - flags.get("server_lr", 1) * m
    return x
