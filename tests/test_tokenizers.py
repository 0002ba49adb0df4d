"""TensorFlow Text where recorded cases cannot reach: custom ops, damaged models, sampling and the tools."""

import pickle

import numpy as np
import pytest
from flatbuffers import flexbuffers

import flexdelegate
from flexdelegate import errors
from flexdelegate.models.flex_ops import node_of
from flexdelegate.ops.effects import Effect
from flexdelegate.ops.text import TEXT_OPS
from flexdelegate.protos.dtypes import DType
from flexdelegate.tools import hosts
from flexdelegate.tools.checked_lowering import lower_to_file
from flexdelegate.tools.inspection import inspect
from flexdelegate.tools.models import Recorded, Runtime, TfliteFile
from subgraphs import Model, Operator, Signature, Subgraph, Tensor
from tests.graphs import python
from tests.oracle.cases import tokenizer_models
from tests.oracle.check import cases_by_op, compare, describe
from tests.oracle.models import CaseModel, delegated
from tests.oracle.rule_table import runnable

# Those for which TensorFlow Text has TFLite kernels.
CUSTOM_OPS = """FastBertNormalize FastWordpieceTokenizeWithOffsets SentenceFragmentsV2 TFText>ByteSplitByOffsets
    TFText>ByteSplitWithOffsets TFText>FastSentencepieceDetokenize TFText>FastSentencepieceTokenize
    TFText>FastWordpieceDetokenize TFText>NgramsStringJoin TFText>RoundRobinGenerateMasks TFText>RoundRobinTrim
    TFText>Utf8Binarize TFText>WhitespaceTokenizeWithOffsetsV2""".split()
SCHEMA_TYPES = {DType.of(name): n for n, name in enumerate("float32 float16 int32 uint8 int64 string bool".split())}
X = np.float32([1, 2])


def as_custom_ops(content):
    """As the converter writes them: attributes in a FlexBuffer map, with the schema's numbers for types."""
    model = Model.read(content)
    for op in model.subgraphs[0].ops:
        name, attrs = node_of(op)
        attrs = {key: SCHEMA_TYPES[x] if isinstance(x, DType) else x for key, x in attrs.items()}
        op.name, op.custom_options = name, bytes(flexbuffers.Dumps(attrs))
    return model.to_bytes()


def one_custom_op(name, options):
    graph = Subgraph("main")
    x = graph.add_input("x", "float32", [2])
    graph.outputs += graph.append(Operator(name, [x], [Tensor("y", "float32", (2,))], custom_options=options)).outputs
    return Model([graph], {"run": Signature.of(graph)}).to_bytes()


def both_ways(content, runtime):
    return delegated(content, runtime), flexdelegate.Interpreter(model_content=content, runtime=runtime)


def test_every_op_has_recorded_cases():
    assert {step[0] for cases in cases_by_op().values() for case in cases for step in case.steps} >= TEXT_OPS


@pytest.mark.parametrize("name", [*(f"text_tokenizers-{op}" for op in CUSTOM_OPS), "ragged-RaggedTensorToTensor"])
def test_a_file_of_custom_ops_alone_agrees_with_tensorflow(name, runtime):
    cases = [
        case for case in runnable(name) if case.want[0][0].size and DType.of(case.want[0][0].dtype) in SCHEMA_TYPES
    ]
    model = CaseModel(cases[0], "constants")
    for interpreter in both_ways(as_custom_ops(model.content), runtime):
        assert compare(cases[0], model.results(interpreter), cases[0].want) is None, describe(cases[0])


def test_a_users_kernel_serves_a_custom_op(own_kernels, runtime):
    @flexdelegate.kernel("Scale", effects=Effect.PURE)
    def scale(x, *, factor, shifts):
        return x * np.float32(factor) + np.float32(shifts)

    @flexdelegate.kernel("Packed")
    def packed(x, *, custom_options):
        return x + custom_options

    content = one_custom_op("Scale", bytes(flexbuffers.Dumps({"factor": 0.5, "shifts": [1, 2], "T": 0})))
    for model, want in (content, [1.5, 3]), (one_custom_op("Packed", b"\3\xff"), [4, 257]):
        for interpreter in both_ways(model, runtime):
            assert interpreter.get_signature_runner()(x=X)["y"].tolist() == want
    copy = pickle.loads(pickle.dumps(flexdelegate.Interpreter(model_content=content)))
    assert copy.get_signature_runner()(x=X)["y"].tolist() == [1.5, 3]
    with hosts.Worker() as host:
        [outputs] = host.results(TfliteFile(content), Runtime(), [Recorded("run", {"x": X}, {})])
    assert outputs["y"].tolist() == [1.5, 3]


def test_a_custom_op_that_only_shares_a_name_with_a_kernel_is_left_to_the_runtime(runtime):
    for interpreter in both_ways(one_custom_op("Erf", b""), runtime):
        with pytest.raises(RuntimeError, match="unresolved custom op: Erf"):
            interpreter.get_signature_runner()(x=X)


@pytest.mark.parametrize("options", [b"\1\2\3", bytes(flexbuffers.Dumps({"Tsplits": 99}))])
def test_damaged_options_are_refused(options):
    with pytest.raises(errors.ModelError, match="options of the custom op TFText>RoundRobinTrim are damaged"):
        flexdelegate.Interpreter(model_content=one_custom_op("TFText>RoundRobinTrim", options))


def sentences_file():
    return as_custom_ops(CaseModel(runnable("text_tokenizers-SentenceFragmentsV2")[0], "constants").content)


def test_inspect_finds_the_custom_ops_served():
    found = inspect(TfliteFile(sentences_file()))
    assert found.ok and [(op.op, op.is_served) for op in found.custom_ops] == [("SentenceFragmentsV2", True)]


def test_a_file_with_served_ops_is_not_called_fit_for_a_stock_runtime(tmp_path):
    model = TfliteFile(sentences_file())
    found = inspect(model)
    assert "needs no help" not in found.verdict and all(fate.obstacle for fate in found.targets)
    report = lower_to_file(model.content, tmp_path / "out.tflite")
    assert "a stock runtime lacks the custom op SentenceFragmentsV2" in report.refusal
    assert not (tmp_path / "out.tflite").exists()


def test_tensorflow_is_asked_to_load_text_only_for_a_model_that_needs_it(monkeypatch):
    monkeypatch.setattr(hosts, "run_apart", lambda *args, **job: job)
    flex = CaseModel(runnable("text_tokenizers-CaseFoldUTF8")[0], "constants").content
    files = sentences_file(), flex, one_custom_op("Erf", b"")
    assert [hosts.run_tensorflow("", TfliteFile(x), [], 1)["needs_text"] for x in files] == [True, True, False]


def test_sentencepiece_is_imported_only_for_its_ops():
    script = """
        import sys, flexdelegate
        flexdelegate.EagerContext().execute("CaseFoldUTF8", ["A"])
        print("sentencepiece" in sys.modules)
    """
    assert python(script).split() == ["False"]


def stored_model_steps():
    """For each op that takes a model as an input: its name, its inputs, its attributes and the place of the model."""
    for op in sorted(TEXT_OPS):
        if "Fast" in op or "Phrase" in op:
            case = min(runnable(f"text_tokenizers-{op}"), key=lambda case: not case.want[0][0].size)
            [(_, inputs, attrs)] = case.steps
            yield op, inputs, attrs, next(i for i, x in enumerate(inputs) if x.dtype == np.uint8)


def test_a_damaged_model_gives_a_clear_error_or_a_result():
    rng, context = np.random.default_rng(0), flexdelegate.EagerContext()
    for op, inputs, attrs, place in stored_model_steps():
        model = inputs[place]

        def run(damaged, op=op, inputs=inputs, attrs=attrs, place=place):
            context.execute(op, *inputs[:place], damaged, *inputs[place + 1 :], **attrs)

        for damaged in model[:0], model[:40], np.full_like(model, 255):
            with pytest.raises(errors.DataLossError, match="the tokenizer's model is damaged"):
                run(damaged)
        for reach in [100, len(model)] * 15:
            damaged = model.copy()
            damaged[rng.integers(0, reach, 3)] = rng.integers(0, 256, 3)
            try:
                run(damaged)
            except errors.KernelError as error:
                assert any(word in str(error) for word in ("damaged", "vocabulary", "built without", "prob=0")), error


@pytest.mark.parametrize("size", [0, 1, 100])
def test_a_damaged_sentencepiece_model_is_refused(size):
    with pytest.raises(errors.DataLossError, match="SentencePiece cannot load it"):
        flexdelegate.EagerContext().execute("SentencepieceOp", model=tokenizer_models()["unigram"][:size])


def test_sentencepiece_samples_ways_to_spell_the_same_text():
    context, text = flexdelegate.EagerContext(), b"the aba then ab"
    [handle] = context.execute("SentencepieceOp", model=tokenizer_models()["unigram"])
    ids, splits = context.execute("SentencepieceTokenizeOp", handle, [text] * 50, -1, 0.1, False, False, False)
    assert len(set(np.diff(splits))) > 1
    [texts] = context.execute("SentencepieceDetokenizeOp", handle, ids, splits, False, False, False)
    assert texts.tolist() == [text] * 50
