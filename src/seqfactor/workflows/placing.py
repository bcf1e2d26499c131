"""Where a command's data are to lie: in memory, on disk, with a Dask cluster, or on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse

from seqfactor.core.errors import InputError
from seqfactor.core.labels import as_array, split_labels, unwrap
from seqfactor.core.storage import MEMORY, Placed, in_bytes, is_stored
from seqfactor.io.chunking import chunked
from seqfactor.io.handles import extra
from seqfactor.io.reading import read_or_leave
from seqfactor.numerics.chunks import Chunks


@dataclass(frozen=True)
class Site:
    """A budget beyond which files stay on disk; a Dask scheduler's address; a PyTorch device."""

    memory: float | str | None = None
    scheduler: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.scheduler and self.device:
            raise InputError("Give --scheduler or --device, not both.")
        if self.memory is not None:
            in_bytes(self.memory)

    @contextmanager
    def connected(self) -> Iterator[None]:
        if self.scheduler is None:
            yield
            return
        try:
            client = extra("distributed", "dask").Client(self.scheduler, timeout=5)
        except (OSError, ValueError) as error:
            raise InputError(
                f"There is no Dask scheduler at {self.scheduler!r} ({error}). Give its address, "
                "such as tcp://host:8786."
            ) from error
        with client:
            if not client.nthreads():
                raise InputError(f"The scheduler at {self.scheduler} has no workers. Start some.")
            yield

    def place(self, X: Any, reading: dict[str, Any]) -> Any:
        """A file or an array as `Placed` data, if it is too large or is to lie elsewhere."""
        budget = MEMORY if self.memory is None else in_bytes(self.memory)
        if isinstance(X, str | PathLike):
            X = read_or_leave(X, 0 if self.scheduler else budget, reading)
            X = chunked(X, self.memory) if isinstance(X, Placed) else X
        if not isinstance(X, Placed):
            source = split_labels(X)[0]
            sparse = scipy.sparse.issparse(source) and source.ndim == 2
            if is_stored(source) or sparse or self.scheduler or self.device:
                lazy = chunked(X, self.memory)
                large = 8 * prod(lazy.shape) > budget or type(lazy.values) is not Chunks
                X = lazy if large or self.scheduler or self.device else X
        if self.scheduler and type(X.values) is Chunks:
            from seqfactor.numerics.cluster import DaskChunks

            return replace(X, values=DaskChunks.like(X.values))
        return X

    def sent(self, X: Any) -> Any:
        """The data on the device, if one was named."""
        if self.device is None:
            return X
        torch, (values, labels) = extra("torch", "torch"), unwrap(X)
        try:
            torch.zeros(1, dtype=torch.float64, device=self.device).cpu()
        except Exception as error:  # PyTorch has several kinds for a device that it lacks
            reason = str(error).partition("\n")[0][:200]
            raise InputError(f"PyTorch cannot use --device {self.device}: {reason}") from error
        try:
            array = torch.as_tensor(
                np.require(as_array(values), None, ["C", "W"]), device=self.device
            )
            return Placed(array, labels)
        except torch.OutOfMemoryError as error:
            raise InputError(
                f"The data do not fit on {self.device}. Leave out --device."
            ) from error

    def require(self, model: Any) -> None:
        """Refuse a model that would only bring the data back."""
        for option, given, able in [
            ("--scheduler", self.scheduler, getattr(model, "by_chunks", False)),
            ("--device", self.device, getattr(model, "on_device", False)),
        ]:
            if given and not able:
                raise InputError(
                    f"{type(model).__name__} does not take {option}. `seqfactor methods` marks the "
                    "models that do."
                )
