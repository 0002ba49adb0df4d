"""Reading and checking the inputs that hold sizes, axes and indices."""

from __future__ import annotations

from typing import NoReturn

from flexdelegate.errors import InvalidArgumentError
from flexdelegate.kernels.values import Array, require_rank


def int_list(value: Array, name: str, length: int | None = None) -> list[int]:
    """The elements of an input that must be a vector, of `length` elements if that is given."""
    if value.ndim != 1 or (length is not None and len(value) != length):
        wanted = "a vector" if length is None else f"a vector of length {length}"
        raise InvalidArgumentError(f"{name} must be {wanted}, but has shape {list(value.shape)}")
    return value.tolist()


def loose_int_list(value: Array, name: str) -> list[int]:
    """The elements of a vector for which a scalar may stand."""
    return int_list(value, name) if value.ndim else [value.item()]


def strict_int(value: Array, name: str) -> int:
    """The value of an input that must have rank 0."""
    require_rank(value, 0, name)
    return value.item()


def require_min_rank(value: Array, rank: int, name: str) -> None:
    if value.ndim < rank:
        raise InvalidArgumentError(f"{name} must have rank {rank} or more, but has shape {list(value.shape)}")


def check_indices(indices: Array, limit: int, name: str = "indices") -> None:
    """Refuse indices outside [0, limit). NumPy would count negative ones from the end."""
    # On small tensors argmin and argmax cost a quarter of what min and max do.
    if indices.size and (indices.item(indices.argmin()) < 0 or indices.item(indices.argmax()) >= limit):
        refuse_indices(indices, limit, name)


def refuse_indices(indices: Array, limit: int, name: str = "indices") -> NoReturn:
    bad = indices[(indices < 0) | (indices >= limit)].item(0)
    raise InvalidArgumentError(f"{name} holds {bad}, which is not in [0, {limit})") from None
