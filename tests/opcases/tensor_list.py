import numpy as np

from tests.oracle.draw import sampler

DTYPES = ("float32",) * 5 + ("int32", "int32", "int64", "bool", "float64", "float16", "complex64", "string")
i32 = np.int32


class Lists:
    """Draws the parts of a program on lists whose elements share a dtype and a shape."""

    def __init__(self, draw, case, min_rank=0, dtypes=DTYPES):
        self.draw, self.case = draw, case
        self.dtype, self.shape = draw.choice(dtypes), draw.shape(min_rank, 3, 3, empty=0)
        self.length = draw.int(1, 5)

    def run(self, op, *inputs, **attrs):
        return self.case.run(op, *inputs, **attrs)

    def read(self, op, *inputs, **attrs):
        return self.run(op, *inputs, element_dtype=self.dtype, **attrs)

    def hint(self):
        if self.draw.flag(0.25):
            return i32(-1)
        return np.array([-1 if self.draw.flag(0.25) else size for size in self.shape], i32)

    def item(self):
        return self.draw.array(self.dtype, self.shape)

    def rows(self, count):
        return self.draw.array(self.dtype, (count, *self.shape))

    def index(self):
        return i32(self.draw.int(-1, self.length) if self.draw.flag(0.1) else self.draw.int(0, self.length - 1))

    def some_list(self):
        if self.draw.flag():
            return self.run("TensorListFromTensor", self.rows(self.length), self.hint())
        made = self.read("TensorListReserve", self.hint(), i32(self.length))
        for index in self.draw.rng.permutation(self.length)[: self.draw.int(0, self.length + 2)]:
            made = self.run("TensorListSetItem", made, i32(index), self.item())
        return made

    def observe(self, made):
        self.run("TensorListLength", made)
        self.read("TensorListStack", made, self.hint())


@sampler("TensorListReserve", "TensorListFromTensor", "TensorListStack", "TensorListLength", recorded=12)
def makes_and_stacks(draw, case):
    lists = Lists(draw, case)
    made = lists.some_list()
    lists.read("TensorListStack", made, lists.hint(), num_elements=draw.choice([-1, lists.length, lists.length, 2]))
    lists.observe(made)


@sampler("TensorListElementShape")
def keeps_the_declared_shape(draw, case):
    case.run("TensorListElementShape", Lists(draw, case).some_list(), shape_type=draw.choice(["int32", "int64"]))


@sampler("TensorListSetItem", "TensorListGetItem", recorded=16)
def older_lists_stay_as_they_were(draw, case):
    lists = Lists(draw, case)
    old, grow = lists.some_list(), draw.flag()
    index = i32(draw.int(0, 70)) if grow else lists.index()
    new = case.run("TensorListSetItem", old, index, lists.item(), resize_if_index_out_of_bounds=grow)
    lists.read("TensorListGetItem", new, lists.index(), lists.hint())
    lists.observe(new)
    lists.observe(old)


@sampler("EmptyTensorList", "TensorListPushBack", "TensorListPopBack", recorded=12)
def pushes_and_pops(draw, case):
    lists = Lists(draw, case)
    made = (
        lists.some_list() if draw.flag(0.3) else lists.read("EmptyTensorList", lists.hint(), i32(draw.choice([-1, 3])))
    )
    for step in range(draw.int(1, 6)):
        if step > 1 and draw.flag():
            made = lists.read("TensorListPopBack", made, lists.hint())
        else:
            made = case.run("TensorListPushBack", made, lists.item())
    lists.observe(made)


@sampler("TensorListGather", recorded=12)
def gathers(draw, case):
    lists = Lists(draw, case)
    indices = draw.array("int32", (draw.int(0, 4),), 0, lists.length - 1)
    lists.read("TensorListGather", lists.some_list(), indices, lists.hint())


@sampler("TensorListResize", recorded=12)
def resizes(draw, case):
    lists = Lists(draw, case)
    made = case.run("TensorListResize", lists.some_list(), i32(draw.int(0, 7)))
    lists.observe(case.run("TensorListResize", made, i32(draw.int(-1, 7))))


@sampler("TensorListScatter", "TensorListScatterV2", "TensorListScatterIntoExistingList", recorded=12)
def scatters(draw, case):
    lists = Lists(draw, case)
    # TensorFlow leaves gaps past the end of an existing list malformed, so the indices stay inside.
    indices = draw.array("int32", (draw.int(0, 4),), 0, lists.length - 1)
    rows = lists.rows(len(indices))
    if case.op == "TensorListScatterIntoExistingList":
        lists.observe(case.run(case.op, lists.some_list(), rows, indices))
    else:
        count = [i32(draw.choice([-1, lists.length, 2]))] * case.op.endswith("V2")
        lists.observe(case.run(case.op, rows, indices, lists.hint(), *count))


@sampler("TensorListSplit", "TensorListConcat", "TensorListConcatV2", recorded=16)
def splits_and_joins(draw, case):
    lists = Lists(draw, case, min_rank=1)
    hint = np.array([-1, *lists.shape[1:]], i32) if draw.flag() else i32(-1)
    if case.op == "TensorListSplit" or draw.flag(0.3):
        lengths = draw.array("int64", (lists.length,), 0, 3)
        made = case.run("TensorListSplit", draw.array(lists.dtype, (lengths.sum(), *lists.shape[1:])), hint, lengths)
    else:
        made = lists.some_list()
    case.beyond_tensorflow = True  # It gives up on some unset elements whose length the list does tell.
    if case.op == "TensorListConcat":
        lists.read(case.op, made, element_shape=hint.tolist() if hint.ndim else None)
    else:
        lists.read("TensorListConcatV2", made, hint, draw.array("int64", (lists.length * draw.flag(),), 1, 3))


@sampler("TensorListConcatLists")
def joins_lists(draw, case):
    lists = Lists(draw, case)
    hint = np.array(lists.shape, i32)
    a, b = (case.run("TensorListFromTensor", lists.rows(draw.int(0, 3)), hint) for _ in range(2))
    lists.observe(lists.read("TensorListConcatLists", a, b))


@sampler("TensorListPushBackBatch")
def pushes_onto_each(draw, case):
    lists = Lists(draw, case)
    batch = case.run("Pack", [lists.some_list(), lists.some_list()])
    pushed = case.run("Unpack", case.run(case.op, batch, lists.rows(2)), num=2)
    lists.observe(pushed[0])
    lists.observe(pushed[1])


@sampler("AddN", "ZerosLike")
def adds_lists(draw, case):
    lists = Lists(draw, case, dtypes=("float32", "int32", "float64"))
    a, b = lists.some_list(), lists.some_list()
    lists.observe(case.run("AddN", [a, b, a]) if case.op == "AddN" else case.run("ZerosLike", a))
