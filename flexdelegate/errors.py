"""Our errors. Each is also the ValueError or RuntimeError that the stock interpreter would raise."""

from __future__ import annotations


class Error(Exception):
    """The base of every error that flexdelegate raises."""


class UsageError(Error, ValueError):
    """A call got an argument that it cannot use."""


class ModelError(Error, ValueError):
    """A file is not a model or graph that can be read."""


class StateError(Error, RuntimeError):
    """An object was used at a time when it cannot serve: closed, busy, or not yet prepared."""


class KernelError(Error, RuntimeError):
    """An op failed while it ran."""


class InvalidArgumentError(KernelError, ValueError):
    """An op got inputs or attributes that its definition forbids."""


class UnimplementedError(KernelError, NotImplementedError):
    """An op got a dtype or attribute that TensorFlow allows and our kernel does not implement."""


class NotFoundError(KernelError):
    """A resource, function, file or checkpoint entry does not exist."""


class DataLossError(KernelError):
    """Stored data is damaged."""


class FileAccessError(KernelError):
    """A model named a path that the caller neither passed as an input nor listed in `allow_files`."""


class LimitError(KernelError):
    """A model asked for more than a limit in `flexdelegate.limits` allows."""


class MissingKernelError(UnimplementedError):
    """The model uses ops that have no kernel. Register one for each, or convert the model without them."""

    @classmethod
    def listing(cls, first_use: dict[str, str]) -> MissingKernelError:
        """One error for all the ops, given the place where each is first used."""
        ops = ", ".join(f"{op} (in {place})" if place else op for op, place in sorted(first_use.items()))
        return cls(
            f"no kernel for {ops}; `flexdelegate ops` lists the supported ops, and @flexdelegate.kernel adds one"
        )
