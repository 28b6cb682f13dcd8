"""`spen_paper` in PyTorch: its SSVM stage on every weight, and its prediction.

Features are computed once, and the energy's gradient is written out, so no step of inference goes through autograd.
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
        hidden = torch.addmm(w["a1"], functional.dropout(x, 0.5, training), w["A1"]).relu()
        hidden = torch.addmm(w["a2"], functional.dropout(hidden, 0.5, training), w["A2"]).relu()
        return torch.addmm(w["b"], hidden, w["B"])

    def score(self, local, y):
        w = self.weights
        return (local * y).sum(1) - functional.softplus(torch.addmm(w["c1"], y, w["C1"].T)) @ w["c2"]

    @torch.no_grad()
    def infer(self, local, gold=None):
        w, logits = self.weights, torch.zeros_like(local)
        slopes, pushes = local if gold is None else local - 2 * gold, w["c2"][:, None] * w["C1"]
        for _ in range(30):
            y = logits.sigmoid()
            gradient = torch.addmm(slopes, torch.addmm(w["c1"], y, w["C1"].T).sigmoid_(), pushes, alpha=-1)
            logits.mul_(0.99).add_(gradient if gold is None else gradient.add_(y, alpha=2), alpha=0.1)
        return logits.sigmoid()

    def epoch(self, x, y):
        for rows in torch.randperm(len(x)).split(64):
            local, gold = self.local(x[rows], True), y[rows]
            rival = self.infer(local, gold)
            margins = (rival - gold).square().sum(1) + self.score(local, rival) - self.score(local, gold)
            self.optimiser.zero_grad()
            margins.relu().sum().backward()
            self.optimiser.step()

    @torch.no_grad()
    def predict(self, x):
        return self.infer(self.local(x, False))
