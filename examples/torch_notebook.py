"""A torch model that reads threads in batches, trained and launched from a notebook.

A comment of two percent signs starts a cell.
The data is synthetic, and the server is the practice one.
"""

# %%
import torch
from sklearn.feature_extraction.text import HashingVectorizer

import erisk_client as erisk


class Net(torch.nn.Module):
    """From texts to the log-odds of each."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(1024, 1)

    def forward(self, texts):
        counts = HashingVectorizer(n_features=1024).transform(texts).toarray()
        return self.linear(torch.tensor(counts).float())[:, 0]


# %%
class Threads(erisk.Scorer):
    epochs: int = 10

    def fit(self, data):
        torch.manual_seed(0)
        self.net = Net()  # A torch module that `fit` sets goes into the model folder.
        labels = torch.tensor(data.labels.repeat(data.lengths)).float()
        optimiser = torch.optim.Adam(self.net.parameters(), lr=0.1)
        for _ in data.progress(range(self.epochs), "epochs"):
            optimiser.zero_grad()
            torch.nn.BCEWithLogitsLoss()(self.net(data.texts), labels).backward()
            optimiser.step()

    def initial_state(self):
        return {"sum": 0.0}

    def step(self, batch, state):  # The whole round at once.
        state["sum"] += self.net(batch.texts).detach().numpy()
        return state["sum"] / batch.read


# %%
lineup = {
    "scorers": {"net": {"kind": Threads, "text": "thread"}},
    "runs": [{"scorer": "net", "aim": "f_latency"}],
}
train, test = erisk.synthetic_corpus(100, 16, seed=0), erisk.synthetic_corpus(40, 16, seed=1)
models = erisk.train(train, "torch-models", lineup=lineup, validation=0.4)

# %%
with erisk.practice_server(test) as server:
    erisk.run(models, "torch.db", server=server, token="synthetic-token")
print(erisk.evaluate("torch.db", test.labels)[0]["f1"])
