"""An LLM summarises a subject's first writings, and a classifier reads the summary.

Each summary is paid for once, whatever the folds and however often you train. Set OPENAI_BASE_URL
to your server and MODEL to its model. The data is synthetic.
"""

import os

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import erisk_client as erisk


class Summary(erisk.SubjectScorer):
    probability = True
    model: str
    first: int = 4

    def summarise(self, histories):
        prompts = [f"Summarise how this person feels: {own[: self.first]}" for own in histories]
        return erisk.ask_llm(prompts, model=self.model)

    def fit(self, data):
        self.classifier = make_pipeline(TfidfVectorizer(), LogisticRegression())
        self.classifier.fit(self.summarise(data.histories), data.labels)

    def score(self, subject):
        if len(subject.texts) != self.first:
            return subject.last_score or 0.0
        return self.classifier.predict_proba(self.summarise([subject.texts]))[0, 1]


lineup = {
    "scorers": {"summary": {"kind": Summary, "model": os.environ["MODEL"], "concurrency": 8}},
    "runs": [{"scorer": "summary", "policy": "threshold", "aim": "f1"}],
}

train, test = erisk.synthetic_corpus(60, 12, seed=0), erisk.synthetic_corpus(40, 12, seed=1)
models = erisk.train(train, "summary", lineup=lineup)
erisk.replay(test, models, "summary.db")
print(erisk.evaluate("summary.db", test.labels)[0]["f1"])
