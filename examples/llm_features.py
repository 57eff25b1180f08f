"""An LLM rates each writing, a boosted classifier reads the ratings, and a threshold decays.

Set OPENAI_BASE_URL to your server and MODEL to its model. The data is synthetic.
"""

import os

import erisk_client as erisk


class Decaying(erisk.Policy):
    """Asks for more at first, and for just the threshold in the end."""

    threshold: float = 0.5
    half_life: float = 5.0

    def weigh(self, now, state):
        extra = 0.3 * 0.5 ** (now.read / self.half_life)
        return now.scores - extra, self.threshold + extra


signs = {
    "kind": "llm",
    "model": os.environ["MODEL"],
    "prompt": "Rate from 0 to 1 how much the subject shows each sign. {writings}",
    "text": "thread",
    "fields": ["sleep", "worry"],
    "first": 4,  # Only each subject's first writings are paid for.
}
# Any class with scikit-learn's interface will do, such as "xgboost.XGBClassifier".
boosted = {"kind": "classifier", "model": "sklearn.ensemble.GradientBoostingClassifier"}
policy = {"kind": Decaying, "vary": {"half_life": [2.0, 5.0, 10.0]}}
lineup = {
    "features": {"signs": signs},
    "scorers": {"boosted": {**boosted, "feature": "signs", "prefixes": True}},
    "runs": [{"scorer": "boosted", "policy": policy, "aim": "f_latency"}],
}

train, test = erisk.synthetic_corpus(60, 9, seed=0), erisk.synthetic_corpus(40, 9, seed=1)
models = erisk.train(train, "llm-features", lineup=lineup, allow_code=True)
erisk.replay(test, models, "llm-features.db")
print(erisk.evaluate("llm-features.db", test.labels)[0]["f1"])
