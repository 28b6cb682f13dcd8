"""Adds noise to a picture, cleans it with the bundled model `denoise`, and saves the three one above another.

python examples/denoise.py demo.png
"""

import logging
import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import pgmlang

logging.basicConfig(format="%(message)s")
logging.getLogger("pgmlang").setLevel(logging.INFO)  # says when kernels are being compiled

page = Image.new("1", (480, 150), 1)
ImageDraw.Draw(page).text((240, 70), "pgmlang", 0, ImageFont.load_default(104), anchor="mm", stroke_width=2)
clean = np.asarray(page)
noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < 0.12)

best = pgmlang.load("denoise").map({"noisy": noisy})

print(best)
print(f"wrong pixels: {np.mean(noisy != clean):.1%} before, {np.mean(best['white'] != clean):.1%} after")
Image.fromarray(np.vstack([clean, noisy, best["white"]])).save(sys.argv[1])
print(f"wrote {sys.argv[1]}: the original, the noisy picture and the result")
