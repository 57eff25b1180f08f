"""Running a network over many texts, and the device that it runs on.

This is faster than the libraries' own loops for three reasons. Texts of like length share a batch,
so next to nothing is spent on padding. Each core works on a batch of its own, which fits its cache.
And the linear layers go to oneDNN with their weights packed once, in bfloat16 if the CPU has it.
"""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor, nn

from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.model.arrays import Floats, Progress

T = TypeVar("T")
Tokens = tuple[int, ...]
Forward = Callable[[dict[str, Tensor]], Tensor]
"""Calls the network on `input_ids` and `attention_mask`, and gives a row for each text."""

DEVICE_VARIABLE = "ERISK_DEVICE"
CPU = torch.device("cpu")

# Tokens in a batch. On a CPU, larger ones make malloc hand memory back and fault it in again.
_CPU_BATCH, _GPU_BATCH = 512, 16_384
_MAX_WORKERS = 16  # More would only queue for the GIL.
_USE_THE_CPU = f"or set {DEVICE_VARIABLE}=cpu"


class Encoder:
    """Turns token ids into one row of numbers for each text.

    With no `pad_id`, texts are run one at a time. The batches follow from the texts alone, not
    from their order or the number of cores, so the same texts always give the same bits.
    """

    def __init__(self, network: nn.Module, pad_id: int | None) -> None:
        self._pad_id = pad_id
        self._device = next(network.parameters()).device
        if self._device == CPU and _has_onednn():
            for layer in network.modules():
                if type(layer) is nn.Linear:
                    _pack(layer)

    def __call__(self, texts: list[list[int]], forward: Forward, progress: Progress) -> Floats:
        """There must be at least one text. One that occurs twice is run once."""
        batches = self._batches({tuple(tokens) for tokens in texts})
        rows: dict[Tokens, Floats] = {}

        def run_all() -> Generator[Floats, None, None]:
            each = _workers().map if self._device == CPU else map
            yield from each(lambda batch: in_pieces(partial(self._run, forward), batch), batches)

        # Closing the results cancels the batches that wait, should `progress` raise.
        with one_thread(), closing(run_all()) as results:
            for batch, result in zip(progress(batches, "batches"), results, strict=True):
                rows.update(zip(batch, result, strict=True))
        return np.stack([rows[tuple(tokens)] for tokens in texts])

    def _batches(self, texts: set[Tokens]) -> list[list[Tokens]]:
        """The longest texts come first, in each batch too."""
        ordered = sorted(texts, key=lambda tokens: (-len(tokens), tokens))
        budget = _CPU_BATCH if self._device == CPU else _GPU_BATCH
        batches, start = [], 0
        while start < len(ordered):
            size = 1 if self._pad_id is None else max(budget // len(ordered[start]), 1)
            batches.append(ordered[start : start + size])
            start += size
        return batches

    def _run(self, forward: Forward, batch: list[Tokens]) -> Floats:
        ids = np.full((len(batch), len(batch[0])), self._pad_id or 0, np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        arrays = {"input_ids": ids, "attention_mask": mask}
        inputs = {name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()}
        with torch.inference_mode():
            return forward(inputs).cpu().double().numpy()


def device() -> torch.device:
    """The one that ERISK_DEVICE names. By default it is the first CUDA GPU, or else the CPU."""
    name = os.environ.get(DEVICE_VARIABLE, "").strip().lower()
    return _usable(name or ("cuda" if torch.cuda.is_available() else "cpu"))


@cache
def _usable(name: str) -> torch.device:
    try:
        chosen = torch.device(name)
    except RuntimeError:
        raise InputError(
            f"{DEVICE_VARIABLE} is {name!r:.40}; give a device of torch's, such as cpu or cuda:1"
        ) from None
    try:
        # Only a computation shows whether torch has code for it.
        (torch.ones(1, device=chosen) + 1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        if chosen.type == "cuda" and "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(chosen)
            raise NeedsPersonError(
                f"torch {torch.__version__} was not built for the "
                f"{torch.cuda.get_device_name(chosen)} (sm_{major}{minor}), only for "
                f"{', '.join(torch.cuda.get_arch_list())}: install a build for it, {_USE_THE_CPU}"
            ) from None
        raise NeedsPersonError(
            f"the device {name} cannot be used ({cause:.200}): fix that, {_USE_THE_CPU}"
        ) from None
    return CPU if chosen.type == "cpu" else chosen


def make_ready(network: nn.Module, plainly: bool = False) -> None:
    """Put the network on the device, in a type that runs well there; `plainly`, CPU and float32."""
    target = CPU if plainly else device()
    is_bfloat16 = next(network.parameters()).dtype == torch.bfloat16
    if plainly or not (is_bfloat16 and has_bfloat16(target)):
        network.float()
    within_memory(lambda _: network.eval().to(target), 1)


def within_memory(work: Callable[[int], T], size: int) -> T:
    """`work(size)`. Whenever the GPU runs out of memory, it starts again with half the size."""
    while size:
        with suppress(torch.cuda.OutOfMemoryError):
            return work(size)
        torch.cuda.empty_cache()
        size //= 2
    raise NeedsPersonError(
        f"the memory of {device()} does not hold the model and one text: free some, {_USE_THE_CPU}"
    )


def in_pieces(run: Callable[[list[T]], Floats], batch: list[T]) -> Floats:
    """`run(batch)`, in smaller pieces if the GPU's memory does not hold it whole."""

    def run_pieces(size: int) -> Floats:
        starts = range(0, len(batch), size)
        return np.concatenate([run(batch[start : start + size]) for start in starts])

    return within_memory(run_pieces, len(batch))


def has_bfloat16(hardware: torch.device = CPU) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if hardware.type == "cuda":
        major, _ = torch.cuda.get_device_capability(hardware)
        return bool(major >= 8)
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # Older torch lacks it.
    return hardware == CPU and _has_onednn() and is_supported is not None and bool(is_supported())


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch from splitting an operation between threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _has_onednn() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available()


def _pack(layer: Any) -> None:
    """These two operators are what torch's own compiler turns a frozen linear layer into."""
    weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _CPU_BATCH)
    bias = layer.bias  # Holding the layer would make a cycle, which keeps old models in memory.

    def forward(inputs: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    layer.forward = forward


@cache
def _workers() -> ThreadPoolExecutor:
    workers = min(cpu_count(), _MAX_WORKERS)
    return ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
