"""The ops that save and restore tensors."""

from __future__ import annotations

import os
from contextlib import suppress

from flexdelegate.errors import InvalidArgumentError, NotFoundError
from flexdelegate.kernels.context import KernelContext
from flexdelegate.kernels.files import slices, v1, v2
from flexdelegate.kernels.files.slices import WHOLE, Piece, quoted
from flexdelegate.kernels.registry import kernel
from flexdelegate.kernels.values import Array, require_rank, scalar
from flexdelegate.ops.effects import Effect
from flexdelegate.protos.dtypes import DType


def _listed(names: Array, specs: Array | None, count: int) -> list[tuple[bytes, bytes]]:
    """The name and the slice spec of each tensor."""
    for what, listing in (("names", names), ("slice specs", specs)):
        if listing is not None and listing.size != count:
            raise InvalidArgumentError(f"there are {listing.size} {what} for {count} tensors")
    return list(zip(names.flat, [b""] * count if specs is None else specs.flat))


def _pieces(names: Array, specs: Array | None, tensors: list[Array], dtypes: list[DType]) -> list[Piece]:
    pieces: list[Piece] = []
    namesakes: dict[bytes, list[Piece]] = {}
    for (name, spec), values, dtype in zip(_listed(names, specs, len(tensors)), tensors, dtypes):
        shape, extents = slices.parse_spec(spec) if spec else (values.shape, (WHOLE,) * len(values.shape))
        if slices.slice_shape(extents, shape) != values.shape:
            raise InvalidArgumentError(f"slice {quoted(spec)} does not have the tensor's shape {list(values.shape)}")
        for other in namesakes.setdefault(name, []):
            if (other.dtype, other.shape) != (dtype, shape) or all(slices.overlap(other.extents, extents, shape)):
                raise InvalidArgumentError(f"two tensors are named {quoted(name)}, and are not separate slices of one")
        pieces.append(Piece(name, slices.stored_dtype(dtype), shape, extents, values))
        namesakes[name].append(pieces[-1])
    return pieces


@kernel("Save", effects=Effect.WRITES_FILES | Effect.WRITES_STATE)
def save(filename: Array, names: Array, data: list[Array], *, T: list[DType], context: KernelContext) -> None:
    save_slices(filename, names, None, data, T=T, context=context)


@kernel("SaveSlices", effects=Effect.WRITES_FILES | Effect.WRITES_STATE)
def save_slices(
    filename: Array, names: Array, specs: Array | None, data: list[Array], *, T: list[DType], context: KernelContext
) -> None:
    v1.save(context.files, scalar(filename, "filename"), _pieces(names, specs, data, T))


@kernel("Restore", "RestoreSlice", ignores=("preferred_shard",), effects=Effect.READS_FILES | Effect.READS_STATE)
def restore(
    file_pattern: Array, tensor_name: Array, spec: Array | None = None, *, dt: DType, context: KernelContext
) -> Array:
    [(name, part)] = _listed(tensor_name, spec, 1)
    with v1.opened(context.files, scalar(file_pattern, "file_pattern")) as find:
        return slices.assemble(name, find(name), part, dt)


@kernel("SaveV2", effects=Effect.WRITES_FILES | Effect.WRITES_STATE)
def save_v2(
    prefix: Array, names: Array, specs: Array, tensors: list[Array], *, dtypes: list[DType], context: KernelContext
) -> None:
    v2.save(context.files, scalar(prefix, "prefix"), _pieces(names, specs, tensors, dtypes))


@kernel("RestoreV2", effects=Effect.READS_FILES | Effect.READS_STATE)
def restore_v2(
    prefix: Array, names: Array, specs: Array, *, dtypes: list[DType], context: KernelContext
) -> list[Array]:
    wanted = zip(_listed(names, specs, len(dtypes)), dtypes)
    bundle = v2.Bundle(context.files, scalar(prefix, "prefix"))
    with v2.opened(bundle) if os.path.exists(bundle.index) else v1.opened(context.files, bundle.prefix) as find:
        return [slices.assemble(name, find(name), spec, dtype) for (name, spec), dtype in wanted]


@kernel("MergeV2Checkpoints", effects=Effect.READS_FILES | Effect.WRITES_FILES | Effect.WRITES_STATE)
def merge_v2(
    prefixes: Array, destination: Array, *, delete_old_dirs: bool, allow_missing_files: bool, context: KernelContext
) -> None:
    require_rank(prefixes, 1, "checkpoint_prefixes")
    target = v2.Bundle(context.files, scalar(destination, "destination_prefix"))
    parts = [v2.Bundle(context.files, prefix) for prefix in prefixes.tolist()]
    present = [part for part in parts if not allow_missing_files or os.path.exists(part.index)]
    if not present:
        raise NotFoundError("none of the checkpoints to merge exists")
    v2.merge(present, target)
    if delete_old_dirs:
        for folder in {os.path.dirname(part.index) for part in present} - {*context.files.folders}:
            with suppress(OSError):  # It still holds something.
                os.rmdir(folder)
