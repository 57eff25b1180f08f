"""Embeddings of whole writings, from a sentence-transformers model."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from erisk_client.cache import Cache
from erisk_client.data.text import passages_of
from erisk_client.errors import EriskError
from erisk_client.features import pretrained
from erisk_client.features.pretrained import Model, Pretrained, Tokenizer
from erisk_client.model.arrays import Floats, Ints, unwatched
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.inputs import Texts, progress_in
from erisk_client.model.part import Origin, Size

_AT_ONCE = 16_384  # Bounds the memory that tokens need.
_HASH_BYTES = 16


def _opened(source: str, **options: Any) -> Any:
    pretrained.require_extra()
    from sentence_transformers import SentenceTransformer

    network: Any = SentenceTransformer(source, device="cpu", **options)
    network.model_card_data.model = None  # A cycle, which would keep old models in memory.
    return network


class _SentenceModel(Model):
    def __init__(self, folder: Path, on_trial: bool) -> None:
        from erisk_client.features.encoder import device, make_ready

        source, options = pretrained.plain_data(folder), dict(pretrained.AS_STORED)
        if device().type == "cpu":  # Plain attention beats the fused kind for texts this short.
            options["attn_implementation"] = "eager"
        self.network = _opened(source, local_files_only=True, model_kwargs=options)
        make_ready(self.network, on_trial)
        # A table of static vectors has no special tokens, no padding and no limit of length.
        self.is_static = not hasattr(self.network[0], "auto_model")
        if not self.is_static:
            self.tokenizer = Tokenizer(self.network.tokenizer, self.network.max_seq_length)
            self.pad_id = self.network.tokenizer.pad_token_id

    def forward(self, inputs: dict[str, Any]) -> Any:
        return self.network(inputs)["sentence_embedding"][:, : self.network.truncate_dim]

    def texts_of(self, source: Texts) -> Sequence[str]:
        """Where the token limit could cut the subject's words, other people's are cut first."""
        network = self.network
        if self.is_static:
            return source.texts
        if source.text == "context" and network.tokenizer.truncation_side != "left":
            return source.texts  # Context comes after the subject's words.
        # A default prompt or a chat template adds tokens to each text.
        prompt = network.prompts.get(network.default_prompt_name) or ""
        prepare = network.preprocess if hasattr(network, "preprocess") else network.tokenize
        bare = self.tokenizer.wrap(self.tokenizer.tokens(["a"])[0])
        taken = max(len(prepare([prompt + "a"])["input_ids"][0]) - len(bare), 0)
        passages = (passages_of(writing, source.text) for writing in source.writings)
        return [self.tokenizer.fit([each], taken) for each in passages]

    def by_library(self, texts: list[str]) -> Floats:
        if not self.is_static:
            texts = [self.tokenizer.as_text(text) for text in texts]
        vectors = self.network.encode(texts, batch_size=len(texts), show_progress_bar=False)
        return np.asarray(vectors)


class Embedder(Pretrained, Feature):
    """A feature that carries a sentence-transformers model in the model folder."""

    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    max_tokens: Size = 256
    precision: pretrained.Precision = "bfloat16"

    def import_model(self, origin: Origin) -> None:
        source = _opened(pretrained.whole_model(self.model, origin))
        if hasattr(source[0], "auto_model"):
            limit = source.max_seq_length  # XLNet, which has no limit, gives -1.
            source.max_seq_length = min(self.max_tokens, limit) if limit > 0 else self.max_tokens
        self.dimensions: int = len(source.encode("word", show_progress_bar=False))
        self.encoder = pretrained.scratch_folder()
        pretrained.in_precision(source, self.precision)
        source.save(str(self.encoder), create_model_card=False)
        self.choose_batching()

    def load(self, on_trial: bool = False) -> Model:
        return _SentenceModel(self.encoder, on_trial)

    def embed(
        self, texts: Sequence[str], source: Texts | None = None, unit_length: bool = False
    ) -> Floats:
        """A float32 vector for each text, or with `unit_length` a float16 one; zeros if empty.

        Only training uses the cache. In a campaign, a vector must follow from its round alone.
        """
        row_of = {text: row for row, text in enumerate(texts)}  # Its last.
        distinct = sorted(row_of.keys() - {""})
        places = np.array([row_of[text] for text in distinct], int)
        kind = np.float16 if unit_length else np.float32
        vectors: Floats = np.zeros((len(texts), self.dimensions), kind)
        is_missing = np.ones(len(distinct), bool)

        def keep(rows: Ints, found: Floats) -> None:
            if unit_length:
                found = found / np.linalg.norm(found, axis=1, keepdims=True).clip(1e-12)
            vectors[places[rows]], is_missing[rows] = found, False

        folder = self._folder_in(source.cache) if source is not None and source.cache else None
        for rows, found in _kept_vectors(folder, distinct) if folder else ():
            keep(rows, found)
        progress = unwatched if source is None else source.progress
        missing = np.flatnonzero(is_missing)
        for start in progress_in(source)(range(0, len(missing), _AT_ONCE), "chunks to embed"):
            rows = missing[start : start + _AT_ONCE]
            chunk = [distinct[row] for row in rows]
            found = self._model.run(chunk, progress).astype(np.float32)
            keep(rows, found)
            if folder:
                _keep_vectors(folder, chunk, found)
        # Only the repeats are copied, since a corpus's vectors can take gigabytes.
        repeats = [row for row, text in enumerate(texts) if row_of[text] != row]
        vectors[repeats] = vectors[[row_of[texts[row]] for row in repeats]]
        return vectors

    def _folder_in(self, cache: Path) -> Path:
        """Each model has a folder, which is named after its files."""
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, self.encoder.rglob("*"))):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return cache / "vectors" / digest.hexdigest()[:32]


class Embeddings(Embedder, Vectors):
    """One vector for each writing, which is cut at `max_tokens`."""

    @property
    def width(self) -> int:
        return self.dimensions

    def encode(self, source: Texts) -> Floats:
        if source.text not in pretrained.MIXED_TEXTS:
            return self.embed(source.texts, source)
        assert isinstance(self._model, _SentenceModel)
        return self.embed(self._model.texts_of(source), source)


def _keep_vectors(folder: Path, texts: list[str], vectors: Floats) -> None:
    """Each chunk of vectors is a cache of its own, and an index lists the hashes of its texts.

    Training then reads only the chunks that it needs, and holds one of them at a time.
    """
    hashes = b"".join(map(_hash, texts))
    chunk = hashlib.blake2b(hashes, digest_size=_HASH_BYTES).hexdigest()
    # A full or read-only disk costs time later, and is no reason to lose this training.
    with suppress(EriskError):
        Cache(folder / f"{chunk}.log").keep(chunk, vectors.astype("<f4").tobytes())
        Cache(folder / "index.log").keep(chunk, hashes)


def _kept_vectors(folder: Path, texts: list[str]) -> Iterator[tuple[Ints, Floats]]:
    """For each chunk that has some of the texts: their positions, and their vectors."""
    wanted = {_hash(text): position for position, text in enumerate(texts)}
    with suppress(EriskError):
        for chunk, hashes in Cache(folder / "index.log").items():
            starts = range(0, len(hashes), _HASH_BYTES)
            positions = np.array([wanted.get(hashes[at : at + _HASH_BYTES], -1) for at in starts])
            is_wanted = positions >= 0
            if is_wanted.any() and (kept := Cache(folder / f"{chunk}.log").get(chunk)):
                vectors = np.frombuffer(kept, "<f4").reshape(len(positions), -1)
                yield positions[is_wanted], vectors[is_wanted]


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_HASH_BYTES).digest()
