"""A delegate that claims nothing. It is the only way to learn where a runtime keeps its tensors."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable

from flexdelegate.runtime import abi
from flexdelegate.runtime.context import Context
from flexdelegate.runtime.wrapper import Wrapper


class _Question(threading.local):
    wrapper: Wrapper | None = None
    visit: Callable[[Context], None] | None = None
    answer: list[Context] | BaseException


_question = _Question()


@abi.StatusCallback
def _answer(address: int, delegate: int) -> int:
    # The runtime calls once for each subgraph, and tflite-runtime again after a resize.
    if wrapper := _question.wrapper:
        _question.wrapper = None
        try:
            Context(address).check_layout(wrapper.tensor_count())
            _question.answer = contexts = []
            for context in Context(address).subgraph_contexts():
                contexts.append(context)
                if _question.visit:
                    _question.visit(context)
        except BaseException as error:
            _question.answer = error
    return abi.OK


_PROBE = abi.TfLiteDelegate(Prepare=ctypes.cast(_answer, ctypes.c_void_p), flags=abi.ALLOW_DYNAMIC_TENSORS)
abi.keep_for_ever((_answer, _PROBE))


def contexts_of(wrapper: Wrapper, visit: Callable[[Context], None] | None = None) -> list[Context]:
    """In the order of the subgraphs. `visit` gets each while its nodes can be looked at."""
    _question.wrapper, _question.visit = wrapper, visit
    wrapper.apply_delegate(ctypes.addressof(_PROBE))
    _question.visit = None
    answer = vars(_question).pop("answer")
    if isinstance(answer, BaseException):
        raise answer
    return answer
