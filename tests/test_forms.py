"""When the Interpreter makes a form for a shape, and what a form may cost."""

from itertools import pairwise

import numpy as np
import pytest

from flexdelegate import Interpreter, bugs
from flexdelegate.engine import engine, ledger
from flexdelegate.engine.ledger import Ledger
from flexdelegate.lowering import pipeline
from tests.graphs import builtin, const, counter, running_sum
from tests.oracle.engine import eager, engine_of

f32 = np.float32


def stalls(shapes, calls, before=1.0, after=0.7, cost=30.0, size=1 << 20):
    """The numbers of the calls that make a form, when shapes come in turn and take the given times."""
    book, forms, found = Ledger(), {}, []
    book.cost = cost
    for call in range(calls):
        key = call % shapes
        if book.is_on_trial(key):
            forms[key] = book.verdict(key) is not False
        elif key not in forms and book.has_room(size) and book.has_earned(key):
            forms[key] = True
            book.start_trial(key, size)
            book.note_stall(cost)
            found.append(call)
        if book.is_on_trial(key) or key not in forms:
            book.record(key, after if key in forms else before)
    return found, sum(forms.values())


def test_one_shape_gets_a_form_once_it_has_cost_as_much():
    assert stalls(1, 1000) == ([32], 1)


@pytest.mark.parametrize("shapes", [2, 9, 12, 50, 300, 5000])
def test_fewer_than_one_call_in_200_stalls_and_stalls_come_to_an_end(shapes):
    found, _ = stalls(shapes, 60_000)
    assert all(later - earlier >= 400 for earlier, later in pairwise(found))
    assert len(found) <= min(shapes, ledger.MAX_BYTES >> 20)


def test_forms_that_gain_too_little_for_their_memory_are_dropped_and_seldom_tried_again():
    found, kept = stalls(10, 10_000, after=0.995)
    assert (len(found), kept) == (1, 0)
    assert stalls(1, 1000, after=0.9, size=20 << 20)[1] == 0
    assert stalls(1, 1000, after=0.9, size=5 << 20)[1] == 1


def test_no_form_is_dropped_to_make_room(runtime, monkeypatch):
    interpreter = eager(Interpreter(model_content=running_sum(), runtime=runtime))
    engine_of(interpreter).ledger.free_bytes = 4 * engine_of(interpreter).general.weight_bytes
    made = []
    monkeypatch.setattr(
        engine.Engine, "specialize", lambda self, key, old=engine.Engine.specialize: made.append(key) or old(self, key)
    )
    for length in [*range(20, 40)] * 10:
        x = np.ones((length, 3), f32)
        np.testing.assert_array_equal(interpreter.get_signature_runner()(x=x)["y"], x.cumsum(0))
    assert 0 < len(made) == len(set(made)) < 20


def test_specialize_false_makes_no_later_form(runtime):
    interpreter = eager(Interpreter(model_content=running_sum(), runtime=runtime, specialize=False))
    run, x = interpreter.get_signature_runner(), np.ones((20, 3), f32)
    run.warm_up(x=x)
    assert all(run(x=x)["y"][-1, 0] == 20 for _ in range(10))
    assert not engine_of(interpreter).specialized


def test_after_warm_up_no_call_rewrites(runtime, monkeypatch):
    interpreter = Interpreter(model_content=running_sum(), runtime=runtime)
    run = interpreter.get_signature_runner()
    for length in 20, 30:
        run.warm_up(x=np.ones((length, 3), f32))
    assert sum(map(bool, engine_of(eager(interpreter)).specialized.values())) == 2
    monkeypatch.delattr(pipeline, "rewrite")
    assert all(run(x=np.ones((length, 3), f32))["y"][-1, 0] == length for length in [20, 30] * 30)


def test_warm_up_leaves_the_state_as_it_is(runtime):
    run = Interpreter(model_content=counter(), runtime=runtime).get_signature_runner()
    for total in 1, 2:
        run.warm_up(x=np.array(100, f32))
        assert run(x=np.array(1, f32))["y"] == total


@pytest.fixture
def failing_builtins(monkeypatch):
    def spoiled(*args, rewrite=pipeline.rewrite):
        model, kept = rewrite(*args)
        main = model.subgraphs[0]
        builtin(
            main,
            "GATHER",
            main.inputs[0],
            builtin(main, "ARG_MAX", const([0.0] * 99 + [1], "float32"), const(0), dtype="int32", outputType=2),
        )
        return model, kept

    monkeypatch.setattr(pipeline, "rewrite", spoiled)


def test_builtins_of_ours_that_fail_are_a_bug_in_strict_mode(runtime, failing_builtins):
    with pytest.raises(bugs.Bug, match="running the rewritten model"):
        Interpreter(model_content=running_sum(), runtime=runtime).get_signature_runner()(x=np.ones((4, 3), f32))


def test_for_users_the_original_ops_run_and_the_bug_is_logged_once(runtime, failing_builtins, fallbacks, caplog):
    run = Interpreter(model_content=running_sum(), runtime=runtime).get_signature_runner()
    assert [run(x=np.ones((length, 3), f32))["y"][-1, 0] for length in (4, 5, 4)] == [4, 5, 4]
    assert [record.name for record in caplog.records if "a bug in flexdelegate" in record.message] == ["flexdelegate"]
