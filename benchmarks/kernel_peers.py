"""The STARNet's training step as PyTorch and JAX users would write it, on the kernel's own rows.

Each function returns a callable that trains `members` networks for STEPS steps.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

from starnet.models.network.layout import NORM_EPSILON
from starnet.models.training.batches import Batches, draw_bags
from starnet.models.training.problem import LABELS, Problem
from starnet.models.training.recipe import ADAM_BETA1, ADAM_EPSILON
from starnet.models.training.torch_trainer import Trainer, adam

STEPS = 50


def plans_for(problem: Problem, members: int) -> list[Batches]:
    bags = draw_bags(problem.arm, None, 0, range(members))
    return [problem.batches(member, counts) for member, counts in enumerate(bags)]


def torch_steps(problem: Problem, members: int, compiled: bool = False) -> Callable[[], None]:
    """One module holds all the members, so `members=1` is a module for each."""
    trainer = Trainer(
        problem, torch.from_numpy(problem.initial_state(range(members))), plans_for(problem, members), 0
    )
    if compiled:
        torch.compiler.reset()
        trainer.network.loss = torch.compile(trainer.network.loss, dynamic=False)
        trainer.update = torch.compile(adam, dynamic=False)

    def run() -> None:
        trainer.clock.zero_()
        for _ in range(STEPS):
            trainer.step()

    return run


def jax_steps(problem: Problem, members: int) -> Callable[[], None]:
    """`jit` and `scan`, under `vmap` if there are several members."""
    trainer = Trainer(
        problem, torch.from_numpy(problem.initial_state(range(members))), plans_for(problem, members), 0
    )
    parameters = {name: view.detach().numpy() for name, view in trainer.network.blocks.items()}
    plan = [
        part.numpy()
        for part in (trainer.order, trainer.first, trainer.length, trainer.size, trainer.weights[:, 0])
    ]
    train = _jax_member(problem, sampled=trainer.fixed_batch is None)
    own = jax.tree.map(lambda array: jnp.asarray(array if members > 1 else array[0]), (parameters, plan))
    train = jax.jit(jax.vmap(train, in_axes=(None, 0)) if members > 1 else train)
    table = jnp.asarray(trainer.table.numpy())
    return lambda: jax.block_until_ready(train(table, own))


def _jax_member(problem: Problem, sampled: bool) -> Callable:
    settings, beta2 = problem.settings, problem.recipe.beta2
    activate = {"tanh": jnp.tanh, "elu": jax.nn.elu}[settings.activation]

    def cross_entropy(logits, labels):
        return jax.nn.softplus(logits) - labels * logits

    def loss(p, block, weights):
        hidden, y, treated = block[:, :-LABELS], block[:, -3], block[:, -2]
        for k in range(settings.layers):
            values = activate(hidden @ p[f"weight{k}"].T + p[f"bias{k}"])
            centred = values - weights @ values
            gain = p[f"scale{k + 1}"] * jax.lax.rsqrt(weights @ centred**2 + NORM_EPSILON)
            hidden = centred * gain + p[f"shift{k + 1}"]
        heads = hidden @ p[f"weight{settings.layers}"].T + p[f"bias{settings.layers}"]
        own, losses = jnp.where(treated > 0, heads[:, 1], heads[:, 0]), 0
        if settings.propensity:
            own += jnp.where(treated > 0, p["feed"][1], p["feed"][0]) * jax.nn.sigmoid(heads[:, 2])
            losses = cross_entropy(heads[:, 2], treated)
        losses += cross_entropy(own, y) if problem.binary else (own - y) ** 2
        return weights @ losses + settings.l2 * sum((p[name] ** 2).sum() for name in p if "weight" in name)

    def train(table, own):
        parameters, (order, first, length, size, weights) = own
        fixed = table[order[first]]

        def step(state, tick):
            (p, m, v), (number, rate) = state, tick
            gradient = jax.grad(loss)(
                p, table[order[first + number * size % length]] if sampled else fixed, weights
            )
            m = jax.tree.map(lambda m, g: m + (1 - ADAM_BETA1) * (g - m), m, gradient)
            v = jax.tree.map(lambda v, g: v + (1 - beta2) * (g * g - v), v, gradient)
            p = jax.tree.map(lambda p, m, v: p - rate * m * jax.lax.rsqrt(v + ADAM_EPSILON**2), p, m, v)
            return (p, m, v), None

        zeros = jax.tree.map(jnp.zeros_like, parameters)
        return jax.lax.scan(step, (parameters, zeros, zeros), (np.arange(STEPS), problem.rates[:STEPS]))[0][0]

    return train
