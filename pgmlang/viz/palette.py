"""Colours that stay apart for colour-blind readers (Okabe and Ito 2008), on white."""

BLUE, ORANGE, GREEN, PINK = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
SKY, VERMILION, YELLOW, GREY = "#56B4E9", "#D55E00", "#F0E442", "#999999"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, YELLOW, GREY)  # for the values of a variable, or for curves
STATES = ("#B4BCC8", BLUE, VERMILION, GREEN, PINK, SKY, YELLOW, "#1A1A1A")  # for values that stand beside evidence

PAPER, INK, MUTED = "#FFFFFF", "#1A1A1A", "#555555"
LINE, TRACK = "#6B7280", "#E5E7EB"  # edges; the empty part of a bar
BELIEF, FACTOR, ENERGY = BLUE, INK, VERMILION
EVIDENCE, EVIDENCE_FILL = ORANGE, "#FDEBC2"
INPUT_FILL, PLATE_FILL = "#D9DDE3", "#F6F7F9"

SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"  # matplotlib's names
