"""doc2vec against gensim."""

import tempfile

import numpy as np
import pytest
from gensim.models.doc2vec import Doc2Vec, TaggedDocument

from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.features.cleaning import Words
from erisk_client.features.doc2vec import Doc2vec
from erisk_client.model.inputs import Examples
from tests.streams import TRAIN, cleaned

SETTINGS = {"min_count": 2, "epochs": 20}


def words_in(corpus):
    return Words.of(text.split() for texts in cleaned(corpus) for text in texts)


def fitted(corpus, **data):
    feature = Doc2vec(size=20, **SETTINGS)
    feature.fit(Examples(corpus, encoded={"cleaning": words_in(corpus)}, **data))
    return feature


def gensims(words, seed=1):
    documents = [TaggedDocument(text, [i]) for i, text in enumerate(words)]
    return Doc2Vec(documents, vector_size=20, workers=1, seed=seed, **SETTINGS)


@pytest.fixture(scope="module")
def doc2vec():
    """Ours with the vectors of a gensim model, that model, and the words that it learned from."""
    ours, words = Doc2vec(size=20, **SETTINGS), words_in(TRAIN)
    theirs = gensims(words)
    ours.vocabulary, ours.word_vectors = theirs.wv.index_to_key, theirs.wv.vectors
    ours.output_vectors, ours.frequencies = theirs.syn1neg, theirs.wv.expandos["count"]
    ours.keep_below = theirs.wv.expandos["sample_int"].astype(np.uint32)
    return ours, theirs, words


def test_learning_by_epochs_from_a_file_is_as_gensim_learns_from_a_list():
    corpus = synthetic_corpus(80, 20, seed=3)
    ours, words = fitted(corpus), words_in(corpus)
    first, second = gensims(words), gensims(words, seed=2)
    assert ours.vocabulary == first.wv.index_to_key
    # Vectors are only alike up to a rotation, but what each word predicts of another is not.
    expected, again = (model.wv.vectors @ model.syn1neg.T for model in (first, second))
    found = ours.word_vectors @ ours.output_vectors.T
    assert np.linalg.norm(found - expected) < 1.2 * np.linalg.norm(again - expected)
    assert np.linalg.norm(found - expected) < 0.5 * np.linalg.norm(expected)


def test_the_file_of_posts_never_has_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    seen = []

    def progress(epochs, description):
        for epoch in epochs:
            seen.append(list(tmp_path.iterdir()))
            yield epoch

    fitted(TRAIN, progress=progress)
    assert seen == [[]] * 20


@pytest.mark.parametrize("words", [[["only", "once"]], [[], []]])
def test_a_corpus_with_no_common_word_is_refused(words):
    with pytest.raises(ValueError, match="no word occurs min_count = 10 times"):
        Doc2vec().fit(Examples(TRAIN, encoded={"cleaning": Words.of(words)}))


def test_inference_agrees_with_gensim_as_well_as_gensim_does_with_itself(doc2vec):
    ours, theirs, words = doc2vec
    vectors = ours.encode({"cleaning": words})
    # An unknown word changes nothing but the random vector that gensim starts from.
    first, second = (np.array([theirs.infer_vector([*t, x]) for t in words]) for x in "?!")

    def distance(a, b):
        return np.median(np.linalg.norm(a - b, axis=1))

    assert distance(vectors, first) < 1.15 * distance(second, first)
    assert distance(vectors, first) < 0.7 * distance(vectors, first[::-1])


def test_a_text_has_one_vector_wherever_it_occurs(doc2vec):
    ours, _, words = doc2vec
    rows = np.arange(len(words))[::-3]
    vectors = ours.encode({"cleaning": words})
    assert np.array_equal(ours.encode({"cleaning": words[rows]}), vectors[rows])
    assert not ours.encode({"cleaning": Words.of([[], ["qwxv"]])}).any()
