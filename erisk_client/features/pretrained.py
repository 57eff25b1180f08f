"""What the kinds that carry a Hugging Face model share: loading it safely, and checking our path.

Torch is imported only when a model is loaded, so that reading a line-up stays quick.
"""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from erisk_client.data.text import Passage, fit
from erisk_client.errors import InputError
from erisk_client.model.arrays import Floats, Progress, unwatched
from erisk_client.model.part import BuiltIn, Origin
from erisk_client.versions import versions

if TYPE_CHECKING:
    from erisk_client.features.encoder import Encoder

Precision = Literal["float32", "bfloat16"]
"""The type in which a network is stored. bfloat16 runs as float32 where the hardware lacks it."""

AS_STORED = {"torch_dtype": "auto"}
"""Without this option, transformers 4 loads every network as float32."""

REPORTING = {"ignore_mismatched_sizes": True, "output_loading_info": True}
"""With these, `from_pretrained` also returns which weights were missing or of another size."""

OURS, LIBRARY, SINGLE = "ours", "library", "single"
"""How texts are batched: by our encoder, by the library, or not at all."""

MIXED_TEXTS = ("thread", "context")
"""The values of `text` under which other people's words compete for room with the subject's."""

_LIBRARY_BATCH = 32
_TRIAL_TEXTS = [
    "No.",
    "ok",
    "The tram was late AGAIN, so I walked.",
    "Long week.\nI slept badly, and  work piled up :(",
    "Café at 9:30? 今日は雨です 🙂 https://example.org/a_b",
    "We planted beans and onions on Sunday. Nobody came to help, but it was a good day after all.",
    " ".join(f"On day {day} I baked rye bread." for day in range(70)),
]
_HEAD = re.compile(r"(classifier|score|logits_proj|\w+\.out_proj)\.weight")
_CODE = {".py", ".bin", ".pt", ".pth", ".pkl", ".ckpt"}
_scratch: list[tempfile.TemporaryDirectory[str]] = []


class Tokenizer:
    """A model's tokenizer, to which a special token in a post, such as `</s>`, is plain text."""

    def __init__(self, library: Any, max_tokens: int) -> None:
        self.library = library
        self.max_tokens = max_tokens
        sample = library("a", return_special_tokens_mask=True)
        is_added = sample["special_tokens_mask"]
        self._opening: list[int] = sample["input_ids"][: is_added.index(0)]
        self._closing: list[int] = sample["input_ids"][is_added.index(0) + is_added.count(0) :]
        self.room = max_tokens - len(self._opening) - len(self._closing)
        """For a text's own tokens."""
        if self.room < 1:
            raise ValueError(f"a limit of {max_tokens} tokens leaves no room for text")

        added = library.added_tokens_decoder
        special = {number: token.content for number, token in added.items() if token.special}
        self._special_ids = special.keys() - {library.unk_token_id}
        # Not every tokenizer can be told to spell them out. With none left, "(?!)" never matches.
        recognised = [name for number, name in special.items() if number in self._ids(name)]
        self._special_names = re.compile("|".join(map(re.escape, recognised)) or "(?!)")

    def as_text(self, text: str) -> str:
        """The text with a space inside each special token."""
        return self._special_names.sub(lambda name: f"{name[0][0]} {name[0][1:]}", text)

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """As many of each text's own tokens as there is room for."""
        options = {"add_special_tokens": False, "truncation": True, "max_length": self.room}
        found = self.library([self.as_text(text) for text in texts], **options)["input_ids"]
        # A tokenizer that normalises can still make a special token, as of full-width brackets.
        return [[token for token in text if token not in self._special_ids] for text in found]

    def wrap(self, tokens: list[int]) -> list[int]:
        """The tokens between those that open and close a text, such as [CLS] and [SEP]."""
        # GPT-2 and its like make no token of an empty text.
        return self._opening + tokens + self._closing or [self.library.eos_token_id]

    def fit(self, writings: Sequence[Sequence[Passage]], taken: int = 0) -> str:
        """The subject's words, with as much of other people's as fits beside `taken` tokens."""

        def length(texts: list[str]) -> int:
            return len(self._ids(self.as_text("\n".join(texts))))

        if all(passage.own and not passage.mark for each in writings for passage in each):
            return "\n".join(passage.text for each in writings for passage in each)
        return "\n".join(fit(writings, max(self.room - taken, 0), length))

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self.library(text, add_special_tokens=False)["input_ids"]
        return ids


class Model:
    """A network in memory, which turns each text into a row of numbers in our way or its library's.

    A subclass loads it, and writes `forward` and `by_library`.
    """

    network: Any
    tokenizer: Tokenizer
    pad_id: int | None
    batching = SINGLE

    def forward(self, inputs: dict[str, Any]) -> Any:
        """The rows for a batch of `input_ids` with their `attention_mask`."""
        raise NotImplementedError

    def by_library(self, texts: list[str]) -> Floats:
        """The rows from one batch of the library's own call."""
        raise NotImplementedError

    def run(self, texts: Sequence[str], progress: Progress = unwatched) -> Floats:
        from erisk_client.features.encoder import in_pieces

        if self.batching == OURS:
            return self.run_tokens(self.tokenizer.tokens(texts), progress)
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        size = _LIBRARY_BATCH if self.batching == LIBRARY else 1
        rows: dict[str, Floats] = {}
        for start in progress(range(0, len(distinct), size), "batches"):
            batch = distinct[start : start + size]
            rows.update(zip(batch, in_pieces(self.by_library, batch), strict=True))
        return np.stack([rows[text] for text in texts])

    def run_tokens(self, texts: list[list[int]], progress: Progress) -> Floats:
        """The library takes no tokens. So where our padding would matter, each is run alone."""
        return self._encoder(list(map(self.tokenizer.wrap, texts)), self.forward, progress)

    def fastest_batching(self) -> str:
        """The fastest way that gives what the library gives for each text alone."""
        expected = self.run(_TRIAL_TEXTS)
        for batching in (OURS, LIBRARY):
            self.batching = batching
            with suppress(Exception):  # However a faster way fails, the slower one is left.
                found = self.run(_TRIAL_TEXTS)
                if found.shape == expected.shape and np.allclose(found, expected, 1e-4, 1e-5):
                    return batching
        return SINGLE

    @cached_property
    def _encoder(self) -> "Encoder":
        from erisk_client.features.encoder import Encoder

        return Encoder(self.network, self.pad_id if self.batching == OURS else None)


class Pretrained(BuiltIn):
    """A part that carries a Hugging Face model in the model folder."""

    precision: Precision = "float32"

    batching = ""
    """Learned at training. Folders of formats 1 and 2 lack it."""

    def load(self, on_trial: bool = False) -> Model:
        """The stored model. On trial it runs on the CPU in float32, where rounding hides little."""
        raise NotImplementedError

    def choose_batching(self) -> None:
        self.batching = self.load(on_trial=True).fastest_batching()

    @cached_property
    def _model(self) -> Model:
        model = self.load()
        model.batching = self.batching or self.load(on_trial=True).fastest_batching()
        return model

    @property
    def tolerance(self) -> float:
        """In small models, bfloat16 has moved a score by 0.004, and other kernels by 4e-6."""
        return 0.03 if self.precision == "bfloat16" else 1e-3

    def remarks(self) -> list[str]:
        how = {LIBRARY: "in its own batches", SINGLE: "one text at a time"}.get(self.batching)
        cause = "our fast path does not give this model's own results"
        return [f"{cause}, so its library runs it, {how}. That is slower"] if how else []

    def check_ready(self) -> None:
        require_extra()
        from erisk_client.features.encoder import device

        device()


def require_extra() -> None:
    """Check that the libraries are installed and work together, and quieten them."""
    if not find_spec("sentence_transformers"):
        raise InputError(
            "pretrained models need an extra; in the checkout: pip install '.[transformers]'"
        )
    from transformers.utils import is_torch_available
    from transformers.utils import logging as their_logging

    if not is_torch_available():
        installed = versions()
        raise InputError(
            f"transformers {installed['transformers']} will not use torch {installed['torch']}: "
            "pip install --upgrade torch or, to keep this torch, "
            "pip install 'transformers<5' 'sentence-transformers<6'"
        )
    their_logging.set_verbosity_error()
    their_logging.disable_progress_bar()
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)


def in_precision(network: Any, precision: Precision) -> Any:
    import torch

    return network.to(getattr(torch, precision))


def scratch_folder() -> Path:
    """Where a model waits to be copied into the model folder. It goes when the process ends."""
    _scratch.append(tempfile.TemporaryDirectory(prefix="erisk-"))
    return Path(_scratch[-1].name)


def plain_data(folder: Path) -> str:
    """The folder, unless loading it could run code that a stranger put there."""
    suspects = [path.name for path in folder.rglob("*") if path.suffix in _CODE]
    if (listing := folder / "modules.json").is_file():
        types = (module["type"] for module in json.loads(listing.read_bytes()))
        suspects += [name for name in types if not name.startswith("sentence_transformers.")]
    if suspects:
        raise InputError(f"{folder}: holds or names code ({suspects[0]}), which is never loaded")
    return str(folder)


def check_pickles(folder: Path, allow_code: bool) -> None:
    is_pickled = any(folder.glob("*model*.bin")) and not any(folder.glob("*model*.safetensors"))
    if is_pickled and not allow_code:
        raise ValueError(f"{folder}: its weights are a pickle; to read it, pass --allow-code")


def whole_model(source: str, origin: Origin) -> str:
    """`source`, a folder or a name. For a LoRA adapter: a folder with it merged into its base."""
    require_extra()
    from huggingface_hub import snapshot_download
    from transformers.utils import find_adapter_config_file

    if origin.locate(source).is_dir():
        source = str(origin.locate(source))
    if not find_adapter_config_file(source):
        return source
    if not find_spec("peft"):
        raise ValueError(f"{source} is an adapter, such as LoRA; to read it: pip install peft")
    adapter = Path(source if Path(source).is_dir() else snapshot_download(source))
    check_pickles(adapter, origin.allow_code)
    merged = scratch_folder()
    # What is left describes the tokenizer and, for sentence-transformers, the pooling.
    unwanted = shutil.ignore_patterns(".*", "adapter_*", "checkpoint-*", "optimizer*")
    shutil.copytree(
        adapter, merged, ignore=unwanted, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    _merge_adapter(adapter, origin, merged)
    return str(merged)


def _merge_adapter(adapter: Path, origin: Origin, out: Path) -> None:
    import peft
    import transformers

    settings = peft.PeftConfig.from_pretrained(str(adapter))
    if settings.is_prompt_learning:
        raise ValueError(f"{adapter}: a learned prompt cannot be merged into its base model")
    base = _base_of(adapter, str(settings.base_model_name_or_path), origin)
    weights = peft.load_peft_weights(str(adapter), device="cpu")
    own = {name.removeprefix("base_model.model."): value for name, value in weights.items()}
    safely = {"trust_remote_code": False}

    # An adapter's own settings do not say how many labels it has, but its head's weights do.
    described = adapter if (adapter / "config.json").is_file() else base
    config = transformers.AutoConfig.from_pretrained(described, **safely)
    heads = [value for name, value in own.items() if _HEAD.fullmatch(name)]
    if heads and len(heads[0]) != config.num_labels:
        config.num_labels = len(heads[0])
    kind: Any = transformers.AutoModel
    if heads or settings.task_type == "SEQ_CLS":
        kind = transformers.AutoModelForSequenceClassification
    network, loaded = kind.from_pretrained(base, config=config, **REPORTING, **safely)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        adapter if has_tokenizer(adapter) else base, **safely
    )
    if len(tokenizer) > network.get_input_embeddings().num_embeddings:
        network.resize_token_embeddings(len(tokenizer))

    adapted = peft.PeftModel.from_pretrained(network, str(adapter), torch_device="cpu")
    placed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=True)
    if unused := weights.keys() - placed.keys():
        raise ValueError(f"{adapter} does not fit {base}, which has no place for {min(unused)}")
    network = adapted.merge_and_unload()
    # Weights that neither has were drawn at random. Left out, they are missed on loading.
    random = {*loaded["missing_keys"], *misfits(loaded)} - own.keys()
    kept = {name: value for name, value in network.state_dict().items() if name not in random}
    network.save_pretrained(out, state_dict=kept)
    tokenizer.save_pretrained(out)


def _base_of(adapter: Path, name: str, origin: Origin) -> str:
    """The base model's folder, if there is one, or else its name on Hugging Face."""
    from transformers.utils import cached_file

    for folder in (origin.locate(name), Path(name)):
        if (folder / "config.json").is_file():
            check_pickles(folder, origin.allow_code)
            return str(folder)
    try:
        cached_file(name, "config.json")
    except (OSError, ValueError):
        raise ValueError(
            f"{adapter}: its base model {name} is no folder here, and cannot be downloaded; "
            "correct base_model_name_or_path in its adapter_config.json"
        ) from None
    return name


def has_tokenizer(folder: Path) -> bool:
    return any(folder.glob("tokenizer*")) or any(folder.glob("vocab*"))


def misfits(loaded: dict[str, Any]) -> set[str]:
    """The weights that `from_pretrained` found in another size. Some versions add the sizes."""
    return {key if isinstance(key, str) else key[0] for key in loaded["mismatched_keys"]}


def most_tokens(tokenizer: Any, network: Any) -> int:
    """The longest text that the model can read."""
    positions = getattr(network.config, "max_position_embeddings", -1)
    if positions < 0:  # As in XLNet and T5, whose positions are relative.
        return int(tokenizer.model_max_length)
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa counts its positions from there.
    return int(min(tokenizer.model_max_length, positions))
