"""When the Interpreter makes a form for a shape, and what a form may cost."""

from itertools import pairwise

import numpy as np
import pytest

from flexdelegate import Interpreter, bugs
from flexdelegate.engine import entry, footprint, ledger
from flexdelegate.engine.specials import Specials
from flexdelegate.lowering import pipeline
from tests.graphs import builtin, const, counter, running_sum
from tests.oracle.engine import eager, engine_of, special_forms

f32 = np.float32


@pytest.fixture
def stalls(monkeypatch):
    """The calls that make a form when lengths come in turn, on a clock that each call moves by a set time."""

    def run(lengths, calls, after=0.7, compiles=False, size=1 << 20):
        interpreter, now, found = Interpreter(model_content=running_sum()), [0.0], []
        engine_of(interpreter).may_compile = compiles
        main = interpreter._main
        main.form.weight_bytes = size
        main.specials._costs = dict.fromkeys(main.specials._costs, 30.0)

        def clock():
            now[0] += after if main.special else 1.0
            return now[0]

        make = Specials.make

        def noted(specials, shapes, kind):
            found.append(call)
            make(specials, shapes, kind)
            specials._costs[kind] = 30.0

        with monkeypatch.context() as patch:
            patch.setattr(entry, "perf_counter", clock)
            patch.setattr(Specials, "make", noted)
            patch.setattr(footprint, "weight_bytes", lambda model: size)
            runner = interpreter.get_signature_runner()
            for call in range(calls):
                assert runner(x=np.ones((length := 20 + call % lengths, 3), f32))["y"][-1, 0] == length
        return found, len(special_forms(interpreter))

    return run


def test_one_shape_gets_a_form_once_it_has_cost_as_much(stalls):
    assert stalls(1, 1000) == ([32], 1)


@pytest.mark.parametrize("lengths", [2, 12, 30])
def test_fewer_than_one_call_in_200_stalls_and_no_form_is_dropped_to_make_room(stalls, lengths):
    found, kept = stalls(lengths, 4000, size=5 << 20)
    assert all(later - earlier >= 400 for earlier, later in pairwise(found))
    assert len(found) == kept == min(lengths, ledger.MAX_BYTES // (5 << 20))


@pytest.mark.parametrize("lengths", [1, 12, 1500])
def test_one_compiled_form_serves_every_length(stalls, lengths):
    assert stalls(lengths, 1500, compiles=True) == ([32], 1)


def test_forms_that_gain_too_little_for_their_memory_are_dropped_and_seldom_tried_again(stalls):
    found, kept = stalls(10, 3000, after=0.995)
    assert (len(found), kept) == (1, 0)
    assert stalls(1, 100, after=0.9, size=20 << 20)[1] == 0
    assert stalls(1, 100, after=0.9, size=5 << 20)[1] == 1


def test_generated_code_that_is_no_faster_gives_way_to_builtins(stalls):
    found, kept = stalls(1, 1000, after=1.2, compiles=True)
    assert (len(found), kept) == (2, 0)


def test_specialize_false_makes_no_later_form(runtime):
    interpreter = eager(Interpreter(model_content=running_sum(), runtime=runtime, specialize=False))
    run, x = interpreter.get_signature_runner(), np.ones((20, 3), f32)
    run.warm_up(x=x)
    assert all(run(x=x)["y"][-1, 0] == 20 for _ in range(10))
    assert not special_forms(interpreter)


@pytest.mark.parametrize("compiles", [True, False])
def test_after_warm_up_no_call_rewrites(runtime, monkeypatch, compiles):
    interpreter = eager(Interpreter(model_content=running_sum(), runtime=runtime), compiles)
    run = interpreter.get_signature_runner()
    for length in 20, 30:
        run.warm_up(x=np.ones((length, 3), f32))
    assert len(special_forms(interpreter)) == (1 if compiles else 2)
    monkeypatch.delattr(Specials, "make")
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
