"""The fused kernel and the PyTorch trainer are one algorithm."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from starnet.data.prepare import prepare
from starnet.models import BaggedSTARNet
from starnet.models.settings import Settings
from starnet.models.threads import ThreadPool
from starnet.models.training.batches import draw_bags
from starnet.models.training.problem import Problem
from starnet.models.training.recipe import ADAM_BETA1
from starnet.models.training.run import Run
from starnet.models.training.torch_trainer import Trainer

DEVICES = [
    "cpu",
    "torch-cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]

OPTIONS = st.builds(
    Settings,
    layers=st.integers(0, 3),
    width=st.sampled_from([1, 2, 3, 7, 8, 15, 17, 33]),
    activation=st.sampled_from(["tanh", "elu"]),
    l2=st.sampled_from([0.0, 0.01]),
    propensity=st.booleans(),
    l1=st.sampled_from([0.0, 2.0]),
    head_penalty=st.sampled_from([0.0, 2.0]),
    skip=st.booleans(),
    linear=st.booleans(),
    slope_penalty=st.sampled_from([0.0, 1.0]),
    batch_size=st.sampled_from([100, 1024]),
    recipe=st.sampled_from(["short", "paper"]),
)


def table(rows=200, features=5, binary=False, treated_share=0.3, arms=2):
    rng = np.random.default_rng(rows + features)
    x = rng.normal(size=(rows, features))
    treated = rng.random(rows) < treated_share
    y = x[:, 0] + treated * x[:, -1] + rng.normal(size=rows)
    arm = treated * (1 + np.arange(rows) % (arms - 1))
    weights = rng.uniform(0.2, 3, rows) if arms != 2 or features == 14 else None
    return prepare(x, y > 0 if binary else y, arm, control=0, sample_weight=weights)


def run_of(problem, dataset, device="cpu", members=2):
    return Run(problem, range(members), draw_bags(dataset.arm, None, 0, range(members)), device)


def advanced(run, *stops):
    with ThreadPool(1) as threads:
        for stop in stops:
            run.advance(stop, threads)
    return run.state


def first_gradient(run):
    """After one step, Adam's first moment is a known share of the gradient."""
    return advanced(run, 1)[:, 1] / (1 - ADAM_BETA1)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    OPTIONS,
    st.sampled_from([23, 200, 1500, 3000]),
    st.sampled_from([1, 5, 14, 15, 37]),
    st.booleans(),
    st.sampled_from([2, 2, 3, 20]),
)
def test_kernel_gradient_is_autograds(options, rows, features, binary, arms):
    dataset = table(rows if arms == 2 else max(rows, 1500), features, binary, arms=arms)
    problem = Problem(options, dataset, seed=0)
    kernel, oracle = run_of(problem, dataset), run_of(problem, dataset, "torch-cpu")
    # Away from the initial zeros and ones, where many terms vanish.
    for view in problem.layout.views(kernel.state[:, 0]).values():
        view += np.random.default_rng(1).normal(scale=0.2, size=view.shape)
    oracle.state[:] = kernel.state
    expected = first_gradient(oracle)
    # A saturated unit's variance is tiny beside its mean, and float32 keeps only three or four digits of it.
    np.testing.assert_allclose(first_gradient(kernel), expected, atol=1e-3 * np.abs(expected).max(), rtol=0)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(OPTIONS, st.sampled_from([200, 3000]), st.booleans())
def test_short_runs_reach_the_same_loss(options, rows, binary):
    dataset = table(rows, binary=binary)
    problem = Problem(options, dataset, seed=0)

    def loss_after(steps, device):
        run = run_of(problem, dataset, device)
        state = torch.from_numpy(advanced(run, steps))
        trainer = Trainer(problem, state, list(map(problem.batches, run.members, run.counts)), 0)
        return trainer.network.loss(trainer.gather(), problem.penalties).detach().numpy()

    trained = loss_after(25, "cpu")
    np.testing.assert_allclose(trained, loss_after(25, "torch-cpu"), rtol=2e-3)
    assert (trained < loss_after(1, "cpu")).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("binary", [False, True])
def test_control_rows_give_the_treated_head_no_gradient(device, binary):
    dataset = table(binary=binary)
    problem = Problem(Settings(width=3, l2=0, propensity=True, linear=True), dataset, seed=0)
    controls_only = (~dataset.treated).astype(np.uint8)[None]
    gradient = problem.layout.views(first_gradient(Run(problem, range(1), controls_only, device))[0])
    for control, treated, *_ in (
        gradient["weight1"],
        gradient["feed"],
        gradient["linear"],
        gradient["bias1"].T,
    ):
        assert control.all()
        assert not treated.any()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [200, 3000])
def test_training_resumes_exactly(device, rows):
    dataset = table(rows)
    problem = Problem(Settings(layers=2, width=5, steps=12), dataset, seed=0)
    whole, resumed = (advanced(run_of(problem, dataset, device), *stops) for stops in ([12], [5, 6, 12]))
    np.testing.assert_array_equal(whole, resumed)


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize(("rows", "arms"), [(300, 2), (3000, 2), (3000, 4)])
def test_devices_give_the_same_bag(device, rows, arms):
    dataset = table(rows, arms=arms)
    options = {
        "layers": 2,
        "width": 4,
        "propensity": True,
        "skip": True,
        "linear": True,
        "steps": 150,
        "n_members": 6,
    }
    kernel, other = (BaggedSTARNet(**options, device=name).fit_dataset(dataset) for name in ("cpu", device))
    assert kernel.oob_score_ > 0.4
    assert other.oob_score_ == pytest.approx(kernel.oob_score_, abs=2e-3)


def test_padding_stays_zero():
    dataset = table()
    options = Settings(layers=2, width=3, propensity=True, skip=True, linear=True, l1=1, head_penalty=1)
    problem = Problem(options, dataset, seed=0)
    parameters = advanced(run_of(problem, dataset), 50)[:, 0]
    for view in problem.layout.views(parameters).values():
        view[:] = 0
    assert not parameters.any()
