"""Colours for a white page, which colour-blind readers can tell apart wherever colour alone carries meaning."""

BLUE, ORANGE, PLUM, OLIVE = "#0072B2", "#E69F00", "#771155", "#445500"
SKY, SILVER, MAUVE, VERMILION = "#55AAFF", "#B4BCC8", "#996666", "#D55E00"
PAPER, INK, MUTED, GREY = "#FFFFFF", "#1A1A1A", "#555555", "#999999"

SERIES = (BLUE, ORANGE, PLUM, SILVER, OLIVE, SKY, INK, MAUVE)  # for the values of a variable, or for curves
STATES = (SILVER, BLUE, PLUM, SKY, OLIVE, MAUVE, INK, ORANGE)  # for values that stand beside evidence
MARKS = (INK, SKY, ORANGE, PAPER, MAUVE, PLUM)  # for factors, which are small, so the first differ most
BINARY = ("#1F2937", "#F3F4F6")  # for an image of two values
TAGS = (BLUE, ORANGE, PLUM, OLIVE, VERMILION, SKY, MAUVE, INK)  # tinted behind labels, which say the same in words

LINE, TRACK = "#6B7280", "#E5E7EB"  # edges; the empty part of a bar
BELIEF, FACTOR, ENERGY = BLUE, INK, VERMILION
EVIDENCE, EVIDENCE_FILL = ORANGE, "#FDEBC2"
INPUT_FILL, PLATE_FILL = "#D9DDE3", "#F6F7F9"

SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"  # matplotlib's names
