"""Which trials run, and what becomes of those that fail."""

import dataclasses
import time
from contextlib import suppress
from datetime import datetime

import optuna
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.dummy_worker import DummyObjective, dummy_score
from starnet.data.errors import StarnetError
from starnet.search import Spec, create_study, delete_study, load_preset
from starnet.search.status import read_status
from starnet.search.storage.record import partial_blobs
from starnet.search.strategy.budget import Budget
from starnet.search.strategy.proposals import FAILURES_IN_A_ROW, Proposer, SampleFirst
from starnet.search.strategy.race import next_heat, trails
from starnet.search.strategy.space import configuration_key
from starnet.search.trial import Entry, Result, State
from starnet.search.trial_table import trial_records
from starnet.search.workers.claims import MAX_FAILURES
from starnet.search.workers.worker import CRASHED_TRIALS_IN_A_ROW, Worker

WIDTHS = {"width": [1, 2, 4, 8, 16]}  # a dummy trial's work is its width


def serve(study, trial=None, **options):
    """Run the study, with `trial(params, on_progress, should_prune)` first if given; return what ran."""
    calls = []

    class Objective(DummyObjective):
        def __call__(self, leg, *callbacks):
            calls.append(params := leg.entry.params)
            return (trial and trial(params, *callbacks)) or super().__call__(leg, *callbacks)

    with Worker(study.database, lambda _: Objective(), **options).running() as worker:
        worker.serve([study])
    return calls


def in_order(*widths, **options):
    return Spec(WIDTHS, portfolio=[{"width": width} for width in widths], sampler="portfolio", **options)


def propose(proposer, entries, room):
    try:
        return proposer.propose(entries, room)
    except SampleFirst:
        proposer.sample(entries, room)
        return proposer.propose(entries, room)


def states(study):
    assert [entry.optuna_state for entry in study.entries()] == [t.state.name for t in study.study.trials]
    return [entry.state for entry in study.entries()]


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_a_larger_count_extends_the_study_as_if_never_stopped(sqlite_url, new_study, sampler):
    spec = dataclasses.replace(load_preset("paper-fast"), sampler=sampler)
    at_once = serve(new_study(sqlite_url, spec, "at once", trials=14))
    in_parts = [serve(new_study(sqlite_url, spec, "in parts", trials=count)) for count in (9, 9, 4, 14)]
    assert [len(part) for part in in_parts] == [9, 0, 0, 5]
    assert in_parts[0] + in_parts[3] == at_once
    assert serve(new_study(sqlite_url, spec, "other seed", trials=14, seed=1)) != at_once


def test_tpe_follows_the_portfolio_and_exhausts_a_space_without_repeats(sqlite_url, new_study):
    spec = Spec({**WIDTHS, "layers": [1, 2, 3]}, sampler="tpe", portfolio=[{"width": 8}, {"layers": 3}])
    calls = serve(new_study(sqlite_url, spec, trials=50))
    assert calls[:2] == [{"width": 8, "layers": 1}, {"width": 2, "layers": 3}]
    assert len(calls) == len(set(map(configuration_key, calls))) == 15


def test_the_list_of_trials_agrees_with_optuna(url, new_study):
    serve(new_study(url, in_order(16), "another"))
    serve(study := new_study(url, in_order(1, 2, 4)))
    assert trial_records(study) == [
        {"number": t.number, "state": "COMPLETE", "oob_r2": t.value, **t.params, **t.user_attrs}
        | {"weight": float(t.number == study.study.best_trial.number)}
        for t in sorted(study.study.trials, key=lambda t: -t.value)
    ]


def test_a_worker_writes_the_trial_that_optuna_would(url, new_study, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    time.tzset()
    try:
        study, started = new_study(url, in_order(4)), datetime.now()
        serve(study, lambda _params, _on_progress, should_prune: should_prune(8, 0.25) and None)
        by_hand = study.study.ask(study.study.trials[0].distributions)
        study.study.tell(by_hand, 0.5)
        ours, theirs = study.study.trials
    finally:
        monkeypatch.undo()
        time.tzset()
    assert (ours.number, theirs.number) == (0, 1)
    assert started <= ours.datetime_start <= ours.datetime_complete <= theirs.datetime_start
    assert (ours.params, ours.value) == ({"width": 4}, dummy_score({"width": 4}))
    assert ours.intermediate_values == {8: 0.25}


def test_tpe_moves_towards_better_scores():
    proposer = Proposer(
        Spec({"l2": {"low": 0.0, "high": 1.0}}, sampler="tpe", budget={"trials": 40}), lambda _: 1
    )
    entries = []
    for number in range(40):
        params = propose(proposer, entries, room=1)
        entries.append(
            Entry(number, configuration_key(params), "COMPLETE", None, score=-abs(params["l2"] - 0.8))
        )
    assert sum(entry.score > -0.1 for entry in entries[20:]) >= 10  # chance would give 4


@pytest.mark.parametrize(("work", "expected"), [(12, [4, 2, 1]), (14, [4, 2, 8]), (0, [4])])
def test_a_candidate_that_does_not_fit_the_work_left_is_skipped(sqlite_url, new_study, work, expected):
    calls = serve(new_study(sqlite_url, in_order(4, 16, 2, 8, 1, budget={"work": work})))
    assert [params["width"] for params in calls] == expected


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.floats(0, 60), st.integers(0, 99), st.sampled_from(["grid", "tpe"]))
def test_only_the_first_trial_may_overspend(work, seed, sampler):
    proposer = Proposer(Spec({**WIDTHS, "layers": [1, 2]}, sampler=sampler, seed=seed), lambda p: p["width"])
    entries = []
    while (room := Budget(work=work).room(entries)) is not None and (
        params := propose(proposer, entries, room)
    ):
        key = configuration_key(params)
        entries.append(
            Entry(len(entries), key, "COMPLETE", None, score=dummy_score(params), work=params["width"])
        )
    assert len(entries) == 1 or 0 < sum(entry.work for entry in entries) <= work
    assert len({entry.configuration for entry in entries}) == len(entries)


def test_pruning_margins_are_shares_of_the_unexplained_variance(url, new_study):
    scores = {1: 0.8, 2: 0.69, 4: 0.71, 8: 0.79}  # the margins below come to 0.1 and 0.02

    def race(params, _on_progress, should_prune):
        score = scores[params["width"]]
        state = State.PRUNED if should_prune(8, score) or should_prune(24, score) else State.COMPLETE
        return Result(state, score, work=1, seconds=0)

    study = new_study(url, in_order(*scores, pruning={"8": 0.5, "24": 0.1}))
    serve(study, race)
    assert states(study) == ["COMPLETE", "PRUNED", "PRUNED", "COMPLETE"]
    assert [trial.last_step for trial in study.study.trials] == [24, 8, 24, 24]
    unpruned = new_study(url, study.spec, "unpruned", pruning=False)
    serve(unpruned, race)
    assert states(unpruned) == ["COMPLETE"] * 4


@pytest.mark.parametrize(("rows", "pruned"), [(100, False), (5000, False), (500_000, True)])
def test_pruning_margins_narrow_on_large_tables(rows, pruned):
    best = Entry(0, "{}", "COMPLETE", None, score=0.8)
    assert trails(in_order(1, pruning={"8": 0.1}), rows, [best], 8, 0.79) == pruned


def test_a_race_screens_every_trial_and_then_trains_only_the_leaders(url, new_study):
    study = new_study(url, in_order(1, 2, 4, 8, 16, race={"8": 3, "24": 1}))
    calls = serve(study)
    leaders = sorted(calls[:5], key=dummy_score, reverse=True)
    assert calls[5:] == [*leaders[:3], leaders[0]]
    assert sorted(states(study)) == ["COMPLETE"] + ["PRUNED"] * 4
    assert study.study.best_params == study.best().params == leaders[0]
    kept = [entry.params for entry in study.entries() if study.blob(partial_blobs(entry.number)[0])]
    assert sorted(kept, key=dummy_score, reverse=True) == leaders[1:3]


def test_trials_added_to_a_finished_race_go_on_only_if_they_lead(sqlite_url, new_study):
    widths = sorted(WIDTHS["width"], key=lambda width: -dummy_score({"width": width}))
    spec = in_order(*(widths[rank] for rank in (1, 2, 0, 3)), race={"8": 1})
    serve(new_study(sqlite_url, spec, trials=2))
    serve(study := new_study(sqlite_url, spec, trials=4))
    assert states(study) == ["COMPLETE", "PRUNED", "COMPLETE", "PRUNED"]


def test_a_deadline_in_a_race_completes_the_best_paused_trial(sqlite_url, new_study, monkeypatch):
    study, deadline = new_study(sqlite_url, in_order(1, 2, 4, race={"8": 2, "24": 1})), time.time() + 1000

    def outlast(params, *_):
        if params["width"] == 2:
            monkeypatch.setattr(time, "time", lambda: deadline + 1)

    calls = serve(study, outlast, deadline=deadline)
    assert calls[2:] == [max(calls[:2], key=dummy_score)]
    assert sorted(states(study)) == ["COMPLETE", "WAITING"]


@pytest.mark.parametrize(
    ("error", "runs"), [(RuntimeError("no luck"), MAX_FAILURES), (StarnetError("no luck"), 1)]
)
def test_a_failing_trial_is_recorded_and_the_count_is_still_met(sqlite_url, new_study, error, runs):
    def fail_on_two(params, *_):
        if params["width"] == 2:
            raise error

    study = new_study(sqlite_url, in_order(1, 2, 4, 8, 16), trials=3)
    assert serve(study, fail_on_two).count({"width": 2}) == runs
    assert states(study) == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    [failure] = read_status([study])[0].as_dict()["failures"]
    assert "no luck" in failure["reason"]
    assert failure["reason"] == study.study.trials[1].user_attrs["failure"]


@pytest.mark.parametrize(("error", "failed"), [(ImportError, 0), (RuntimeError, CRASHED_TRIALS_IN_A_ROW - 1)])
def test_a_broken_worker_stops_and_leaves_the_study_to_others(sqlite_url, new_study, error, failed):
    def crash(*_):
        raise error("bad driver")

    study = new_study(sqlite_url, trials=10)
    with pytest.raises(StarnetError, match=r"cannot train.*bad driver"):
        serve(study, crash)
    assert states(study) == ["FAIL"] * failed + ["WAITING"]
    assert len(serve(study)) == 10


def test_a_score_that_is_no_number_fails_its_trial(sqlite_url, new_study):
    study = new_study(sqlite_url, in_order(1, 2, race={"8": 1}))
    serve(
        study,
        lambda params, *_: params["width"] == 1 and Result(State.WAITING, float("nan"), 1, 0, members=8),
    )
    assert states(study) == ["FAIL", "COMPLETE"]


def test_an_endless_space_is_given_up_when_every_trial_fails(sqlite_url, new_study):
    def fail(*_):
        raise StarnetError("It diverged.")

    study = new_study(
        sqlite_url, Spec({"l2": {"low": 0.0, "high": 1.0}}, sampler="tpe", budget={"trials": 3})
    )
    assert len(serve(study, fail)) == FAILURES_IN_A_ROW
    with pytest.raises(StarnetError, match="It diverged"):
        study.best()


def test_an_interrupted_trial_is_handed_back_however_often(url, new_study):
    def interrupt(_params, _on_progress, should_prune):
        should_prune(8, 0.5)
        raise KeyboardInterrupt

    study = new_study(url, in_order(1, 2))
    for _ in range(MAX_FAILURES + 1):
        with pytest.raises(KeyboardInterrupt):
            serve(study, interrupt)
        assert states(study) == ["WAITING"]
    serve(study)
    assert states(study) == ["COMPLETE", "COMPLETE"]


def test_a_deadline_waits_for_one_trial_and_hands_back_the_next(sqlite_url, new_study, monkeypatch):
    study = new_study(sqlite_url, in_order(1, 2, 4))
    serve(study, deadline=0)
    assert states(study) == ["COMPLETE"]

    deadline = time.time() + 1000

    def outlast(_params, on_progress, _should_prune):
        monkeypatch.setattr(time, "time", lambda: deadline + 1)
        on_progress(0.5)

    serve(study, outlast, deadline=deadline)
    assert states(study) == ["COMPLETE", "WAITING"]


def test_studies_share_the_time_until_a_deadline(sqlite_url, new_study, monkeypatch):
    first = new_study(sqlite_url, name="first")
    second = create_study(first.database, first.dataset(), first.spec, "second")
    clock = [0]

    class TenSeconds(DummyObjective):
        def __call__(self, *arguments):
            clock[0] += 10
            return super().__call__(*arguments)

    monkeypatch.setattr(time, "time", lambda: clock[0])
    with Worker(first.database, lambda _: TenSeconds(), deadline=75).running() as worker:
        worker.serve([first, second])
    assert states(first) == states(second) == ["COMPLETE"] * 4


def test_a_trial_failed_by_hand_stays_failed(sqlite_url, new_study):
    study = new_study(sqlite_url, in_order(1, 2))

    def fail_by_hand(params, *_):
        if params["width"] == 1:
            study.study.tell(0, state=optuna.trial.TrialState.FAIL)

    serve(study, fail_by_hand)
    assert states(study) == ["FAIL", "COMPLETE"]


def test_a_worker_follows_a_rename(url, new_study):
    study = new_study(url, in_order(1, 2, 4))
    storage = study.database.optuna

    def rename(params, *_):
        if params["width"] == 2:
            optuna.copy_study(
                from_study_name="study", to_study_name="new", from_storage=storage, to_storage=storage
            )
            optuna.delete_study(study_name="study", storage=storage)

    serve(study, rename)
    assert study.name == "new"
    assert states(study) == ["COMPLETE"] * 3


def test_a_worker_leaves_a_study_that_is_deleted_under_it(url, new_study, caplog):
    study = new_study(url, in_order(1, 2, 4))
    assert len(serve(study, lambda *_: delete_study(study))) == 1
    assert "was deleted" in caplog.text


def test_a_study_finishes_only_once_a_worker_has_concluded_it(url, new_study):
    study, attempts = new_study(url, in_order(1)), []

    class Interrupted(DummyObjective):
        def conclude(self):
            attempts.append(read_status([study])[0].finished)
            if len(attempts) == 1:
                raise KeyboardInterrupt

    for _ in range(3):
        with suppress(KeyboardInterrupt), Worker(study.database, lambda _: Interrupted()).running() as worker:
            worker.serve([study])
    assert attempts == [False, False]
    assert read_status([study])[0].finished


@pytest.mark.parametrize(("lead", "work", "winner"), [(1e-4, 30, 0), (1e-2, 30, 1), (1e-4, 9, 1)])
def test_a_slow_trial_goes_on_only_with_a_clear_lead(lead, work, winner):
    quick = Entry(0, "{}", State.WAITING, None, score=0.1, work=1, members=24)
    slow = dataclasses.replace(quick, number=1, score=0.1 + lead, work=work)
    [promoted] = next_heat(load_preset("auto"), 40_000, [quick, slow]).promoted
    assert promoted.number == winner
