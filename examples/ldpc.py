"""Makes a parity-check code of 1,000 bits, sends a word through a noisy channel, and decodes it with the model `ldpc`.

python examples/ldpc.py
"""

import numpy as np

import pgmlang

BITS, FLIP = 1000, 0.05
random = np.random.default_rng(0)

# Each bit is in three checks of six bits, so about half of the bits are free to carry a message.
checks = np.concatenate([random.permutation(BITS) for _ in range(3)]).reshape(-1, 6)

# A random word that passes every check: reduce the checks by elimination, draw the free bits, and solve for the rest.
matrix = np.zeros((len(checks), BITS), bool)
np.logical_xor.at(matrix, (np.arange(len(checks))[:, None], checks), True)
pivots = matrix.argmax(axis=1)
for row in range(len(matrix)):
    pivots[row] = matrix[row].argmax()
    matrix[matrix[:, pivots[row]] & (np.arange(len(matrix)) != row)] ^= matrix[row]
matrix, pivots = matrix[matrix.any(axis=1)], pivots[matrix.any(axis=1)]
sent = random.random(BITS) < 0.5
sent[pivots] ^= (matrix & sent).sum(axis=1) % 2 == 1

received = sent ^ (random.random(BITS) < FLIP)
best = pgmlang.load("ldpc", {"FLIP": FLIP}).map({"received": received, "checks": checks})

print(best)
print(f"wrong bits: {np.sum(received != sent)} received, {np.sum(best['bit'] != sent)} after decoding")
