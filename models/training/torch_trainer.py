"""Training all members as one batch in PyTorch. A GPU replays the step as a CUDA graph."""

import importlib.util
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..network.layout import padded
from ..network.module import Batch, Network, as_written
from ..threads import ThreadPool
from .batches import Batches, window_start
from .problem import LABELS, Problem
from .recipe import ADAM_BETA1, ADAM_EPSILON

_STEPS_PER_TICK = 100
_WARM_UP_STEPS = 2
_STEPS_WORTH_COMPILING = 10_000  # compiling takes some tens of seconds in each process


def train_in_torch(
    device: str,
    problem: Problem,
    state: np.ndarray,
    members: range,
    counts: np.ndarray,
    steps: range,
    threads: ThreadPool,
    done: Callable[[int], None],
) -> None:
    on_device = torch.from_numpy(state).to(device)
    plans = threads.map(lambda index: problem.batches(members[index], counts[index]), range(len(members)))
    with torch.enable_grad(), torch.cuda.device(on_device.get_device()):
        trainer = Trainer(problem, on_device, plans, steps.start)
        step = trainer.captured_step() if on_device.is_cuda else trainer.step
        for start in steps[::_STEPS_PER_TICK]:
            count = min(_STEPS_PER_TICK, steps.stop - start)
            for _ in range(count):
                step()
            trainer.clock.item()  # wait for the GPU, so that progress is real and stopping is prompt
            done(count * len(members))
            threads.tick()
    state[:] = on_device.cpu().numpy()


@cache
def _compiled(function: Any) -> Any:
    return torch.compile(function, dynamic=True)


class Trainer:
    """Updates `state`, (members, 3, size), in place."""

    def __init__(self, problem: Problem, state: Tensor, plans: list[Batches], first_step: int) -> None:
        self.problem, self.state = problem, state
        compiling = state.is_cuda and problem.settings.steps >= _STEPS_WORTH_COMPILING
        fuse = _compiled if compiling and importlib.util.find_spec("triton") else as_written
        self.network = Network(problem.layout, problem.binary, state[:, 0], fuse)
        self.update = fuse(adam)
        self.gradient = torch.zeros_like(state[:, 0])
        self.clock = self._tensor(np.array([first_step]))
        self.rates = self._tensor(problem.rates)
        self.decay = self._tensor(problem.decay)
        self.table = self._tensor(problem.table[:, : problem.layout.inputs[0] + LABELS])

        # Members' batches differ in length: the spare places repeat a row and weigh nothing.
        places = padded(max(len(plan.weights) for plan in plans))
        self.weights = self._stack([plan.weights for plan in plans], places)[:, None]
        self.order = self._stack([plan.order for plan in plans], max(len(plan.order) for plan in plans))
        self.first, self.length, self.size = (
            self._stack(column, places) for column in zip(*map(_window_of_each_place, plans), strict=True)
        )
        self.length.clamp_(min=1)
        self.fixed_batch = None if (self.length > self.size.clamp(min=1)).any() else self.gather()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.state.device)

    def _stack(self, rows: Any, length: int) -> Tensor:
        return self._tensor(np.stack([np.pad(row, (0, length - len(row))) for row in rows]))

    def gather(self) -> Batch:
        rows = self.order.gather(1, window_start(self.clock, self.first, self.length, self.size))
        block = self.table[rows].mT.contiguous()
        return Batch(block[:, :-LABELS], block[:, -3:-2], block[:, -2:-1], block[:, -1:], self.weights)

    def compute_gradient(self) -> None:
        loss = self.network.loss(self.fixed_batch or self.gather(), self.problem.penalties)
        views = self.problem.layout.views(self.gradient)
        gradients = torch.autograd.grad(
            loss.sum(), [self.network.blocks[name] for name in views], allow_unused=True
        )
        for view, gradient in zip(views.values(), gradients, strict=True):
            if gradient is not None:
                view.copy_(gradient)

    def step(self) -> None:
        self.compute_gradient()
        with torch.no_grad():
            self.update(
                self.state, self.gradient, self.decay, self.rates[self.clock], self.problem.recipe.beta2
            )
            self.clock += 1

    def captured_step(self) -> Callable[[], None]:
        """One launch for the whole step. Capture needs a few real steps first, which are then undone."""
        state, clock = self.state.clone(), self.clock.clone()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), torch._dynamo.config.patch(recompile_limit=64):
            for _ in range(_WARM_UP_STEPS):
                self.step()
                self.state.copy_(state)
                self.clock.copy_(clock)
            with torch.cuda.graph(graph, stream=stream):
                self.step()
        torch.cuda.current_stream().wait_stream(stream)
        return graph.replay


def _window_of_each_place(plan: Batches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sizes = plan.windows[:, 2]
    first, length, size = np.repeat(plan.windows, sizes, axis=0).T
    return first + np.concatenate([np.arange(count) for count in sizes]), length, size


def adam(state: Tensor, gradient: Tensor, decay: Tensor, rate: Tensor, beta2: float) -> None:
    parameters, momentum, velocity = state.unbind(dim=1)
    gradient = gradient + decay * parameters
    momentum.lerp_(gradient, 1 - ADAM_BETA1)
    velocity.lerp_(gradient.square(), 1 - beta2)
    parameters.sub_(rate * momentum * torch.rsqrt(velocity + ADAM_EPSILON**2))
