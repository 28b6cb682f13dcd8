"""`spen_paper` in PyTorch: its SSVM stage on every weight, and its prediction.

Features are computed once, and the energy's gradient is written out, so no step of inference goes through autograd.
The inputs are a dense tensor or a SciPy CSR matrix, and the benchmark takes the quicker for each job.
"""

import torch
from torch.nn import functional


class Peer:
    def __init__(self, params):
        self.weights = {
            name: torch.tensor(values, dtype=torch.float32, requires_grad=True) for name, values in params.items()
        }
        self.optimiser = torch.optim.Adam(self.weights.values(), 1e-4, fused=True)

    def local(self, x, training):
        w = self.weights
        if isinstance(x, torch.Tensor):
            hidden = torch.addmm(w["a1"], functional.dropout(x, 0.5, training), w["A1"]).relu_()
        else:
            columns, starts, values = map(torch.from_numpy, (x.indices, x.indptr[:-1], x.data))
            values = functional.dropout(values, 0.5, training)
            hidden = functional.embedding_bag(columns, w["A1"], starts, mode="sum", per_sample_weights=values)
            hidden = hidden.add_(w["a1"]).relu_()
        hidden = torch.addmm(w["a2"], functional.dropout(hidden, 0.5, training), w["A2"]).relu_()
        return torch.addmm(w["b"], hidden, w["B"])

    def score(self, local, y):
        w = self.weights
        return (local * y).sum(1) - functional.softplus(torch.addmm(w["c1"], y, w["C1"].T)) @ w["c2"]

    @torch.no_grad()
    def infer(self, local, gold=None):
        w, logits = self.weights, torch.zeros_like(local)
        slopes, pushes = local if gold is None else local - 2 * gold, w["c2"][:, None] * w["C1"]
        y = torch.empty_like(local)
        for _ in range(30):
            torch.sigmoid(logits, out=y)
            logits.addmm_(torch.addmm(w["c1"], y, w["C1"].T).sigmoid_(), pushes, beta=0.99, alpha=-0.1)
            logits.add_(slopes, alpha=0.1)
            if gold is not None:
                logits.add_(y, alpha=0.2)
        return logits.sigmoid()

    def epoch(self, x, y):
        for rows in torch.randperm(len(y)).split(64):
            local, gold = self.local(x[rows.numpy()], True), y[rows]
            rival = self.infer(local, gold)
            margins = (rival - gold).square().sum(1) + self.score(local, rival) - self.score(local, gold)
            self.optimiser.zero_grad()
            margins.relu().sum().backward()
            self.optimiser.step()

    @torch.no_grad()
    def predict(self, x):
        return self.infer(self.local(x, False))
