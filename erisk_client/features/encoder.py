"""The one way in which `embeddings`, `bert` and `transformer` run a network over many texts.

It is faster than the libraries' own loops for three reasons. Texts of one length share a batch, so
next to nothing is spent on padding. Each core works on a batch of its own, which fits its cache.
And the linear layers go to oneDNN with their weights packed once, in bfloat16 if the CPU has it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from torch import Tensor, nn

from erisk_client.model.arrays import Floats, Progress, unwatched

Tokens = tuple[int, ...]

# Tokens in a batch. On a CPU, larger ones make malloc hand memory back and fault it in again.
_CPU_BATCH, _GPU_BATCH = 512, 16_384
_LENGTH_STEP = 4
_MAX_WORKERS = 16  # More would only queue for the GIL.


class Encoder:
    """Turns token ids into one row of numbers for each text.

    `forward` calls `network` on `input_ids` and `attention_mask`, and gives a row for each text.
    With no `pad_id`, texts are run one at a time. The batches follow from the texts alone, not
    from their order or the number of cores, so the same texts always give the same bits.
    """

    def __init__(
        self,
        network: nn.Module,
        forward: Callable[[dict[str, Tensor]], Tensor],
        pad_id: int | None,
        max_tokens: int,
    ) -> None:
        self._forward, self._pad_id, self._max_tokens = forward, pad_id, max_tokens
        self._device = device()
        stored_type = next(network.parameters()).dtype
        if stored_type != torch.bfloat16 or not has_bfloat16():
            network.float()
        network.eval().to(self._device)
        if self._device == "cpu" and _has_onednn():
            for layer in network.modules():
                if type(layer) is nn.Linear:
                    _pack(layer)

    def __call__(self, texts: Sequence[Sequence[int]], progress: Progress = unwatched) -> Floats:
        """There must be at least one text. One that occurs twice is run once."""
        batches = self._batches({tuple(tokens) for tokens in texts})
        rows: dict[Tokens, Floats] = {}
        # Closing the results cancels the batches that wait, should `progress` raise.
        with one_thread(), closing(self._run_all(batches)) as results:
            for batch, result in zip(progress(batches, "batches"), results, strict=True):
                rows.update(zip(batch, result, strict=True))
        return np.stack([rows[tuple(tokens)] for tokens in texts])

    def _batches(self, texts: set[Tokens]) -> list[list[Tokens]]:
        by_length = defaultdict(list)
        for tokens in sorted(texts):
            by_length[self._padded_length(tokens)].append(tokens)
        budget = _CPU_BATCH if self._device == "cpu" else _GPU_BATCH
        batches = []
        for length, group in sorted(by_length.items(), reverse=True):
            size = 1 if self._pad_id is None else max(budget // length, 1)
            batches += [group[start : start + size] for start in range(0, len(group), size)]
        return batches

    def _padded_length(self, tokens: Tokens) -> int:
        if self._pad_id is None:
            return len(tokens)
        return min(math.ceil(len(tokens) / _LENGTH_STEP) * _LENGTH_STEP, self._max_tokens)

    def _run_all(self, batches: list[list[Tokens]]) -> Generator[Floats, None, None]:
        if self._device == "cpu":
            yield from _workers().map(self._run, batches)
        else:
            yield from map(self._run, batches)

    def _run(self, batch: list[Tokens]) -> Floats:
        ids = np.full((len(batch), self._padded_length(batch[0])), self._pad_id or 0, np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        inputs = {
            "input_ids": torch.from_numpy(ids).to(self._device),
            "attention_mask": torch.from_numpy(mask).to(self._device),
        }
        with torch.inference_mode():
            return self._forward(inputs).float().cpu().numpy()


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_bfloat16() -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device() == "cuda":
        major, _ = torch.cuda.get_device_capability()
        return bool(major >= 8)
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # Older torch lacks it.
    return _has_onednn() and is_supported is not None and bool(is_supported())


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

    def forward(inputs: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, layer.bias, "none", [], "")

    layer.forward = forward


@cache
def _workers() -> ThreadPoolExecutor:
    workers = min(cpu_count(), _MAX_WORKERS)
    return ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
