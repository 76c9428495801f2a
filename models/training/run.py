"""Training a group of members on either device, in resumable runs of steps."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import torch

from ...data.errors import InputError, StarnetError
from ..network.members import Members
from ..network.module import Network
from ..threads import ThreadPool
from .problem import Problem
from .torch_trainer import train_in_torch

_ROWS_PER_PART = 8192


class DivergenceError(StarnetError):
    """Training produced numbers that are not finite."""


def check_device(device: str) -> None:
    """`cpu` is the fused kernel; `cuda`, `cuda:N` and `torch-cpu` are the PyTorch trainer."""
    if device in ("cpu", "torch-cpu"):
        return
    kind, colon, index = str(device).partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise InputError(f"Unknown device {device!r}. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {device} is not available: PyTorch {torch.__version__} sees {torch.cuda.device_count()} "
            "GPUs. Use the device cpu, or install a CUDA build of PyTorch on a machine with an NVIDIA GPU."
        )


class Run:
    """Members `members`, whose bags are the rows of `counts`, from their initial weights onwards."""

    def __init__(self, problem: Problem, members: range, counts: np.ndarray, device: str = "cpu") -> None:
        from .cpu_trainer import train_on_cpu  # numba is loaded only to train

        self.problem, self.members, self.counts = problem, members, counts
        self.state = problem.initial_state(members)
        self.step = 0
        self._train = (
            train_on_cpu if device == "cpu" else partial(train_in_torch, device.removeprefix("torch-"))
        )

    def advance(
        self, stop: int, threads: ThreadPool, done: Callable[[int], None] = lambda member_steps: None
    ) -> None:
        self._train(
            self.problem, self.state, self.members, self.counts, range(self.step, stop), threads, done
        )
        self.step = stop

    def snapshot(self, threads: ThreadPool) -> tuple[Members, np.ndarray]:
        """The members as they stand and their bags, without any that diverged."""
        sound = np.isfinite(self.state).all(axis=(1, 2))
        if not sound.all():
            diverged = f"{np.count_nonzero(~sound)} of {len(sound)} networks diverged"
            if sound.mean() <= 0.5:
                raise DivergenceError(f"{diverged} with {self.problem.settings}. Try smaller penalties.")
            warnings.warn(f"{diverged} and were left out.", RuntimeWarning, stacklevel=2)
        counts = self.counts if sound.all() else self.counts[sound]
        problem = self.problem
        flat = torch.from_numpy(self.state[sound, 0])
        network = Network(problem.layout, problem.binary, flat)
        members = Members(network, problem.scaler)
        _measure_moments(members, problem, counts, threads)
        return members, counts


def _measure_moments(members: Members, problem: Problem, counts: np.ndarray, threads: ThreadPool) -> None:
    """Normalisation statistics on each member's bag, with the arms weighted as in training."""
    network = members.network
    arm_weights = np.array(threads.map(problem.moment_weights, counts), np.float32)

    def sums(part: np.ndarray, block: slice) -> np.ndarray:
        rows = part[block]
        values = network.activations(torch.from_numpy(problem.x[rows]).T, len(network.moments))
        weights = torch.from_numpy(counts[:, rows] * arm_weights[:, problem.arm[rows]]).float()[:, None]
        weighted = values * weights
        return np.stack([weighted.sum(dim=2), weighted.mul_(values).sum(dim=2)])

    # In parts, since every block's sums are held until they are added up.
    parts = np.split(problem.moment_rows, range(_ROWS_PER_PART, len(problem.moment_rows), _ROWS_PER_PART))
    for _ in range(problem.layout.depth):
        blocks = (members.map_blocks(partial(sums, part), len(part), threads) for part in parts)
        mean, square = sum(chain.from_iterable(blocks), np.zeros(1))[..., None]
        variance = np.maximum(square - mean**2, 0)
        network.moments.append((torch.from_numpy(mean).float(), torch.from_numpy(variance).float()))
