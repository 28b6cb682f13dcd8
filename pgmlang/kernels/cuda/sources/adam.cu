// One step of Adam on gradient + l2 * point, and then of soft thresholding, as in optimiser_steps.py. Constant: REAL.

KERNEL adam(Index length, REAL correction, REAL rate, REAL least, REAL shrink, REAL l2, In<REAL> gradient,
            Out<REAL> point, Out<REAL> mean, Out<REAL> square) {
    EACH(at, length) {
        REAL slope = gradient[at] + l2 * point[at];
        REAL first = mean[at] = REAL(0.9) * mean[at] + REAL(0.1) * slope;
        REAL second = square[at] = REAL(0.999) * square[at] + REAL(0.001) * slope * slope;
        REAL step = rate / (sqrt(second) + least), moved = point[at] - step * first * correction, cut = step * shrink;
        point[at] = fabs(moved) <= cut ? 0 : moved - (moved > 0 ? cut : -cut);
    }
}
