"""Sentence fragments. Each ends with terminal marks, which closing brackets may follow."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count

import numpy as np

from flexdelegate.errors import InvalidArgumentError, UnimplementedError
from flexdelegate.kernels.ragged.splits import splits_of
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.text.characters import WHITE_SPACE, any_of, recorded
from flexdelegate.kernels.text.tokens import VECTORS, columns, rows_of
from flexdelegate.kernels.values import Array

Fragment = tuple[int, int, int, int]
"""Its start, its end, its properties, and the place of its terminal mark."""

# The properties of a fragment, and those of a token.
_ENDED, _SEVERAL_MARKS, _CLOSED, _CLOSED_WHOLE = 1, 2, 4, 8
_IS_EMOTICON, _IS_ACRONYM = 0x80, 0x100

_ELLIPSES = ["...", "\u2026"]
_EMOTICONS = r"""
    #-) (=^..^=) (=^.^=) (]:{ *) *-) -<@% -_- 0:) 0:-) 0;^) 3:-) 8'( 8-) :# :$ :& :'( :') :'-( :'-) :( :(:) :) :* :-#
    :-& :-( :-) :-)) :-))) :-)))) :-))))) :-* :-, :-. :-/ :-< :-D :-J :-O :-P :-S :-[ :-\ :-c :-o :-p :-s :-| :-|| :/ :3
    :< :> :@ :D :O :P :S :X) :[ :\ :] :^) :^* :c :o :o) :p :s :{ :| :} ;( ;) ;* ;-) ;-*=( ;-P ;-] ;-p ;P ;] ;^) ;_; ;p
    <3 <\3 ='( =) =/ =D =O =P =\ =] =^_^= =o =p =| >.< >:( >:) >:-( >:-) >:/ >:O >:P >:[ >:\ >;) >=( >_< >_>^ B) B-) D:
    D:< DX O.O O:-) O=) T_T X( X-( X-O X-o XD ^<_< ^_^ o.o o_o; u_u x_x |-O |;-) }:) }:-) }=) ~@~
""".split()
_TERMINALS = [*recorded()["terminal"], "..."]

_VAGUE_MARK = re.compile(any_of(_EMOTICONS + _ELLIPSES))
"""One that need not end a sentence."""
_MARK = re.compile(_VAGUE_MARK.pattern + b"|" + any_of(_TERMINALS))
_BRACKET = any_of(recorded()["closing"])
_ENDING = re.compile(
    rb"(%s|(?P<acronym>(?:[A-Z]\.){2,}))(?P<later>(?:%s)*)(?P<closing>%s(?:%s|%s)*)?"
    % (_MARK.pattern, _MARK.pattern, _BRACKET, _VAGUE_MARK.pattern, _BRACKET)
)
_SPACE = re.compile(any_of(WHITE_SPACE))

_ELLIPSIS_WORDS, _TERMINAL_WORDS, _OPENING_WORDS, _CLOSING_WORDS = (
    {text.encode() for text in texts} for texts in (_ELLIPSES, _TERMINALS, recorded()["opening"], recorded()["closing"])
)


def _tensors(rows: list[list[Fragment]]) -> tuple[Array, ...]:
    splits, *fields = columns(rows, [np.int64] * 4)
    return *fields, np.diff(splits)


def _of_text(text: bytes) -> Iterator[Fragment]:
    start = 0
    while start < len(text):
        if _SPACE.match(text, start):
            start += 1  # TensorFlow Text skips one byte, even of a longer character.
            continue
        if not (ending := _ENDING.search(text, start)):
            yield start, len(text), 0, -1
            return
        first, after = ending.start(), ending.end("later")
        properties = _ENDED | (_CLOSED if ending["closing"] else 0)
        if ending["acronym"] or not all(map(_VAGUE_MARK.match, _MARK.findall(ending["later"]))):
            properties |= _SEVERAL_MARKS
        vague = next((place for place in range(after, first, -1) if _VAGUE_MARK.match(text, place)), after)
        yield start, ending.end(), properties, first if vague == after else vague
        start = ending.end()


@kernel("SentenceFragmentsV2", shape=VECTORS)
def sentence_fragments_v2(x: Array) -> tuple[Array, ...]:
    return _tensors([list(_of_text(text)) for text in x.ravel().tolist()])


def _of_tokens(words: list[bytes], flags: list[int]) -> Iterator[Fragment]:
    vague = [bool(flag & _IS_EMOTICON) or word in _ELLIPSIS_WORDS for word, flag in zip(words, flags)]
    marks = [is_vague or word in _TERMINAL_WORDS for word, is_vague in zip(words, vague)]
    acronyms = [flag & _IS_ACRONYM and word.endswith(b".") for word, flag in zip(words, flags)]
    start, size, is_whole = 0, len(words), False
    while start < size:
        first = next((i for i in range(start, size) if marks[i] or acronyms[i]), None)
        if first is None:
            yield start, size, 0, -1
            return
        after = next(i for i in count(first + 1) if i == size or not marks[i])
        end = next(i for i in count(after) if i == size or not (words[i] in _CLOSING_WORDS or vague[i]))
        if openings := [i for i in range(start, end) if words[i] in _OPENING_WORDS]:
            is_whole = openings[-1] == start
        properties = _ENDED if all(vague[first + 1 : after]) else _ENDED | _SEVERAL_MARKS
        if end > after:
            properties |= _CLOSED | _CLOSED_WHOLE if is_whole else _CLOSED
        past_vague = next((i for i in range(after, first, -1) if vague[i - 1]), after)
        yield start, end, properties, first if past_vague == after else past_vague
        start = end


@kernel("SentenceFragments", shape=VECTORS, ignores=("errors", "replacement_char", "replace_control_characters"))
def sentence_fragments(
    lengths: Array, starts: Array, ends: Array, words: Array, flags: Array, *, input_encoding: str
) -> tuple[Array, ...]:
    """Places count tokens, so the tokens' own offsets do not matter."""
    if input_encoding.upper().replace("-", "") != "UTF8":
        raise UnimplementedError(f"input_encoding {input_encoding!r} is not supported; UTF-8 is")
    if lengths.ndim != 1 or not starts.shape == ends.shape == words.shape == (lengths.sum(),):
        raise InvalidArgumentError(f"the rows have {lengths.sum()} tokens, but not as many words, starts and ends")
    if (words == b"").any():
        raise InvalidArgumentError("a token is empty")
    splits = splits_of(lengths)
    return _tensors([list(_of_tokens(*row)) for row in zip(rows_of(words, splits), rows_of(flags, splits))])
