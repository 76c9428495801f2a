"""What people do with any Optuna study: queue trials, add their own, copy it, and choose a sampler."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from benchmarks.dummy_worker import DummyObjective, dummy_score
from starnet.cli.main import main
from starnet.data.errors import InputError
from starnet.search import Database, Spec, delete_study, open_studies, open_study, run_studies
from starnet.search.errors import StudyNotFound
from starnet.search.status import read_status
from starnet.search.strategy.spec import OPTUNA_SAMPLERS
from starnet.search.trial import Result, State
from starnet.search.trial_table import trial_records
from starnet.search.user_objective import STARNetObjective
from starnet.search.workers.worker import Worker
from starnet.studies import correlate

SPACE = {"width": [1, 2, 4, 8, 16], "l2": [0.001, 0.01, 0.1], "activation": ["tanh", "elu"]}
PLANE = {"l1": {"low": 0.0, "high": 1.0}, "l2": {"low": 0.0, "high": 1.0}}


def serve(study, trial=None):
    """Run the study, with `trial(leg, should_prune)` first if given; return the legs."""
    legs = []

    class Objective(DummyObjective):
        def __call__(self, leg, on_progress, should_prune):
            legs.append(leg)
            return (trial and trial(leg, should_prune)) or super().__call__(leg, on_progress, should_prune)

    with Worker(study.database, lambda _: Objective()).running() as worker:
        worker.serve([study])
    return legs


def copy(source, name, target=None):
    ends = {"from_storage": source.database.optuna, "to_storage": target or source.database.optuna}
    optuna.copy_study(from_study_name=source.name, to_study_name=name, **ends)


def finished(study):
    return read_status([study])[0].finished


def test_a_queued_trial_reopens_a_study_and_takes_the_best_trial_s_other_settings(url, new_study):
    serve(study := new_study(url, Spec(SPACE), trials=4))
    best = study.study.best_params
    study.study.enqueue_trial({"width": 24, "l1": 2}, user_attrs={"why": "curious"})
    assert not finished(study)
    [leg] = serve(study)
    trial = study.study.trials[4]
    assert leg.entry.params == trial.params == best | {"width": 24, "l1": 2.0}
    assert (trial.value, trial.user_attrs["why"]) == (dummy_score(leg.entry.params), "curious")
    assert finished(study)
    copy(study, "a copy checks that the distributions agree")


def test_a_queued_trial_runs_first_and_to_the_end_and_takes_no_work_from_the_rest(sqlite_url, new_study):
    spec = Spec(SPACE, race={"8": 2, "24": 1}, budget={"work": 20})
    alone = {leg.entry.configuration for leg in serve(new_study(sqlite_url, spec, "alone"))}
    study = new_study(sqlite_url, spec)
    study.study.enqueue_trial({"width": 512})
    first, *rest = serve(study)
    assert (first.entry.params["width"], first.pause_at) == (512, None)
    assert study.study.trials[0].state == TrialState.COMPLETE
    assert {leg.entry.configuration for leg in rest} == alone


def test_a_queued_trial_is_not_pruned_and_is_filled_in_to_be_a_new_one(sqlite_url, new_study):
    serve(study := new_study(sqlite_url, Spec(SPACE, pruning={"8": 0.0}), trials=1))
    study.study.enqueue_trial({"width": study.study.best_params["width"]})
    verdicts = []
    serve(study, lambda leg, should_prune: verdicts.append(should_prune(8, -5.0)))
    assert verdicts == [False]
    assert len({entry.configuration for entry in study.entries()}) == 2


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"widht": 2}, "Did you mean 'width'"),
        ({"width": -1}, "width must be"),
        ({"width": "wide"}, "width must be"),
        ({"activation": ["elu"]}, "activation must be"),
        ({"learning_rate": None, "l2": 0}, "cannot hold 0"),
    ],
)
def test_queued_settings_that_cannot_be_trained_fail_with_the_cause(sqlite_url, new_study, params, cause):
    study = new_study(sqlite_url, Spec(SPACE), trials=2)
    study.study.enqueue_trial(params)
    assert len(serve(study)) == 2
    assert cause in study.study.trials[0].user_attrs["failure"]


def test_the_command_queues_a_trial_that_real_workers_train(capsys):
    def starnet(command):
        return main(command.split()), "".join(capsys.readouterr())

    starnet("search demo --preset paper-fast --members 4 --steps 5 --trials 1")
    assert "Did you mean 'width'" in starnet("enqueue widht=3")[1]
    assert starnet("enqueue width=3 propensity=True activation=elu steps=7 l2=1e-2")[0] == 0
    assert "1 waiting" in starnet("status")[1]
    assert "finished (2 complete)" in starnet("worker")[1]
    settings = open_study().model(1).get_params()
    assert [settings[name] for name in ("width", "propensity", "activation", "steps")] == [3, True, "elu", 7]


def test_trials_added_by_hand_neither_prune_nor_count_nor_answer(url, new_study):
    spec = Spec(SPACE, pruning={"8": 1000.0}, sampler="tpe")
    serve(other := new_study(url, spec, "other", trials=3))
    study = new_study(url, spec, trials=8)
    study.study.add_trials(other.study.trials)
    study.study.add_trial(create_trial(value=1.0))
    study.study.add_trial(
        create_trial(value=float("inf"), params={"x": 1}, distributions={"x": IntDistribution(0, 1)})
    )
    study.study.ask()  # and never told
    verdicts = []
    legs = serve(study, lambda leg, should_prune: verdicts.append(should_prune(8, 0.5)))
    assert verdicts == [False] * 8
    assert finished(study)
    assert study.best().score == max(dummy_score(leg.entry.params) for leg in legs)
    assert study.model_bytes().strip() == study.best().configuration.encode()
    assert [record.get("added_by_hand", False) for record in trial_records(study)] == [False] * 8 + [True] * 6


def test_trials_added_by_hand_steer_the_sampler(sqlite_url, new_study):
    study = new_study(sqlite_url, Spec({"l2": PLANE["l2"]}, sampler="tpe", budget={"trials": 3}))
    axis = {"l2": FloatDistribution(0, 1)}
    study.study.add_trials(
        create_trial(value=-abs(x - 0.8), params={"l2": x}, distributions=axis)
        for x in np.linspace(0, 1, 40).tolist()
    )
    legs = serve(study, lambda leg, _: Result(State.COMPLETE, -abs(leg.entry.params["l2"] - 0.8), 1, 0))
    assert all(abs(leg.entry.params["l2"] - 0.8) < 0.15 for leg in legs)


def test_a_user_s_ask_leaves_paused_trials_alone_and_a_value_told_by_hand_is_no_score(sqlite_url, new_study):
    study, asked = new_study(sqlite_url, Spec(SPACE, race={"8": 1}), trials=3), []

    def meddle(leg, _):
        if leg.entry.number == 1 and not asked:
            asked.append(study.study.ask().number)
            study.study.tell(0, 1.0)

    serve(study, meddle)
    assert asked == [2]
    assert study.entries()[0].state == "FAIL"
    assert study.best().score < 1
    assert finished(study)


def test_a_race_that_is_stopped_leaves_nothing_running_and_resumes_as_it_would_have(url, new_study):
    def interrupt(leg, _):
        if leg.entry.members:
            raise KeyboardInterrupt

    spec = Spec(SPACE, race={"8": 3, "24": 1}, budget={"trials": 5})
    in_one_go, study = serve(new_study(url, spec, "in one go")), new_study(url, spec)
    with pytest.raises(KeyboardInterrupt):
        serve(study, interrupt)
    assert sorted(trial.state.name for trial in study.study.trials) == ["PRUNED"] * 2 + ["WAITING"] * 3
    assert [(leg.entry.number, leg.pause_at) for leg in serve(study)] == [
        (leg.entry.number, leg.pause_at) for leg in in_one_go[5:]
    ]


def test_a_copy_is_a_study_of_its_own(url, new_study):
    serve(original := new_study(url, Spec(SPACE), trials=4))
    copy(original, "copy")
    serve(new_study(url, Spec(SPACE), trials=9))
    twin = open_study(url, "copy")
    assert twin.id != original.id
    assert (len(original.entries()), len(twin.entries())) == (9, 4)
    for width in (3, 5, 6):
        twin.study.enqueue_trial({"width": width})
    serve(twin)
    assert len(original.entries()) == 9
    for entry in twin.entries():
        assert (
            twin.blob(f"model {entry.number}") or entry.configuration.encode()
        ).strip() == entry.configuration.encode()
    delete_study(twin)
    assert original.model_bytes().strip() == original.best().configuration.encode()


def test_a_copy_outlives_its_original(url, new_study, demo):
    serve(original := new_study(url, Spec(SPACE), trials=4))
    model = original.model_bytes()
    copy(original, "copy")
    delete_study(original)
    [twin] = open_studies(url)
    assert (twin.model_bytes(), twin.dataset().fingerprint()) == (model, demo.fingerprint())
    assert finished(twin)
    with pytest.raises(StudyNotFound):
        original.entries()


def test_a_copy_in_another_database_is_read_resumed_and_deleted(url, tmp_path, capsys):
    search = "search demo --preset paper-fast --members 4 --steps 5 --study s --json --trials"
    assert main([*search.split(), "2"]) == 0
    original, elsewhere = open_study(), url.replace("postgresql:", "postgresql+psycopg:")
    copy(original, "s", elsewhere)
    copy(original, "spare", elsewhere)
    assert open_study(url, "s").entries() == original.entries()
    assert main(["export", "--storage", url, "--study", "s"]) == 1
    assert "run its search again" in capsys.readouterr().err
    assert main([*search.split(), "3", "--storage", url]) == 0
    twin = open_study(url, "s")
    assert twin.entries()[:2] == original.entries()
    assert twin.model(0).oob_score_ == original.entries()[0].score
    for name in ("spare", "s"):
        assert main(["delete", "--storage", url, "--study", name]) == 0
    assert optuna.get_all_study_names(Database(url).optuna) == []


def test_a_worker_carries_on_after_a_rename_that_lost_its_latest_trials(url, new_study):
    study, steps = new_study(url, Spec(SPACE), trials=6), iter(range(100))

    def rename_slowly(*_):
        if (step := next(steps)) == 1:
            copy(study, "new")
        elif step == 4:
            optuna.delete_study(study_name="study", storage=study.database.optuna)

    serve(study, rename_slowly)
    assert [trial.value for trial in study.study.trials] == [dummy_score(e.params) for e in study.entries()]
    assert (study.name, len({entry.configuration for entry in study.entries()})) == ("new", 6)


@pytest.mark.parametrize("sampler", [*OPTUNA_SAMPLERS, "BruteForceSampler"])
def test_every_sampler_meets_the_count_without_repeats_also_when_resumed(sqlite_url, new_study, sampler):
    options = {"n_startup_trials": 11} if sampler == "gp" else {}  # each of its fits takes a while
    spec = Spec(SPACE, sampler=sampler, sampler_options=options)
    legs = [leg for count in (8, 13) for leg in serve(new_study(sqlite_url, spec, trials=count))]
    assert len({leg.entry.configuration for leg in legs}) == len(legs) == 13


def test_a_sampler_with_a_state_converges_and_stores_none_of_it(sqlite_url, new_study):
    def distance(params):
        return abs(params["l1"] - 0.2) + abs(params["l2"] - 0.8)

    study = new_study(
        sqlite_url, Spec(PLANE, sampler="CmaEsSampler", sampler_options={"popsize": 6}, budget={"trials": 72})
    )
    legs = serve(study, lambda leg, _: Result(State.COMPLETE, -distance(leg.entry.params), 1, 0))
    assert np.median([distance(leg.entry.params) for leg in legs[-18:]]) < 0.3  # chance gives 0.67
    assert {key for trial in study.study.trials for key in trial.system_attrs} == {"starnet"}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"sampler_options": {"n_startup_trial": 3}}, "Did you mean 'n_startup_trials'"),
        ({"sampler_options": {"n_startup_trials": "many"}}, "cannot be used with these options"),
        ({"sampler_options": {"gamma": len}}, "numbers, flags or text"),
        ({"sampler": optuna.samplers.RandomSampler()}, "Name the sampler"),
        ({"objective": "test_pehe"}, "no objective"),
        ({"objective": "r_loss", "pruning": {"8": 0.1}}, "in place of"),
    ],
)
def test_a_wrong_sampler_or_objective_is_refused_before_a_study_is_made(sqlite_url, new_study, choice, cause):
    with pytest.raises(InputError, match=cause):
        new_study(sqlite_url, Spec(SPACE, **{"sampler": "tpe", **choice}))
    with pytest.raises(StudyNotFound):
        open_studies(sqlite_url)


def test_a_list_of_numbers_is_ordered_for_the_sampler_and_the_plots(sqlite_url, new_study):
    widths = np.random.default_rng(0).permutation(np.arange(1, 201) * 5).tolist()
    study = new_study(sqlite_url, Spec({"width": widths}, sampler="tpe"), trials=25)
    legs = serve(study, lambda leg, _: Result(State.COMPLETE, -abs(leg.entry.params["width"] - 800), 1, 0))
    assert {leg.entry.params["width"] for leg in legs} <= set(widths)
    assert sum(abs(leg.entry.params["width"] - 800) <= 100 for leg in legs[10:]) >= 8  # chance gives 3
    assert study.study.best_trial.distributions == {"width": IntDistribution(5, 1000, log=True)}


@pytest.mark.parametrize("objective", ["r_loss", "dr_loss"])
def test_a_loss_can_be_the_objective_of_a_race(sqlite_url, new_study, objective):
    spec = Spec({"width": [1, 2, 8], "l2": [0.001, 1.0]}, race={"8": 2}, objective=objective)
    run_studies([study := new_study(sqlite_url, spec, members=10, steps=40)])
    trials = study.study.trials
    assert (study.study.direction.name, study.study.metric_names) == ("MINIMIZE", [objective])
    assert all(trial.value == trial.user_attrs[objective] for trial in trials)
    leaders = sorted(trials, key=lambda trial: trial.intermediate_values[8])[:2]
    assert {trial.state for trial in leaders} == {TrialState.COMPLETE}
    assert study.best().number == study.study.best_trial.number
    assert correlate(study).trials.oob_r2.max() == max(entry.score for entry in study.entries())


def test_the_public_objective_scores_as_a_search_does_and_correlates_beside_it(
    sqlite_url, new_study, demo, capsys
):
    spec = Spec({"width": [2, 4, 8], "l2": [0.001, 0.1]}, members=10, training={"steps": 30})
    run_studies([ours := new_study(sqlite_url, spec)])
    objective = pickle.loads(pickle.dumps(STARNetObjective(demo, config=spec, metrics=["oob_r2", "work"])))
    sampler = optuna.samplers.GridSampler(spec.space)
    theirs = optuna.create_study(
        storage=sqlite_url, study_name="theirs", directions=objective.directions, sampler=sampler
    )
    theirs.optimize(objective)
    assert sorted(trial.values[0] for trial in theirs.trials) == sorted(
        entry.score for entry in ours.entries()
    )
    assert objective.model(theirs.trials[0]).oob_score_ == theirs.trials[0].values[0]

    assert main(["correlate", "--storage", sqlite_url, "--study", "theirs", "study"]) == 0
    assert "Side by side" in capsys.readouterr().out
    table = correlate([theirs, ours]).comparison.drop(columns=["study", "seconds"])
    assert table.iloc[0].equals(table.iloc[1].rename(0))


def test_the_public_objective_obeys_the_user_s_pruner_and_own_suggestions(sqlite_url, demo):
    objective = STARNetObjective(demo, space={"width": {"low": 1, "high": 8}}, n_members=10, steps=30)
    pruner = optuna.pruners.ThresholdPruner(lower=0.1)
    study = optuna.create_study(storage=sqlite_url, direction="maximize", pruner=pruner)
    for rate in (0.05, 0.0):
        study.enqueue_trial({"rate": rate, "width": 8})
    study.optimize(
        lambda trial: objective(trial, learning_rate=trial.suggest_float("rate", 0, 1)), n_trials=2
    )
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert objective.model(study.best_trial).oob_score_ == study.best_value
    assert main(["correlate", "--storage", sqlite_url]) == 0  # a database with only Optuna's tables
    with pytest.raises(InputError, match="directions="):
        optuna.create_study().optimize(objective, n_trials=1)
