// The whole of gradient inference on slopes . y - mix . g(matrix y + bias), as in energy/descent.py. A block takes an
// example, and each thread keeps to its own labels, except that a warp adds up each measurement. Constant: REAL.

#define EACH_LABEL(at) for (int at = threadIdx.x; at < labels; at += BLOCK)

HELPER REAL sigmoid(REAL x) {
    REAL small = exp(-fabs(x));
    return (x > 0 ? 1 : small) / (1 + small);
}

// Of softplus, relu, hardtanh, tanh and sigmoid.
HELPER REAL slope(int activation, REAL x) {
    if (activation == 0) return sigmoid(x);
    if (activation <= 2) return activation == 1 ? x > 0 : fabs(x) < 1;
    REAL middle = sigmoid(activation == 3 ? 2 * x : x);
    return middle * (1 - middle) * (activation == 3 ? 4 : 1);
}

HELPER REAL clipped(REAL x) { return x < 0 ? 0 : x > 1 ? 1 : x; }

KERNEL descend(Index examples, int labels, int measurements, int activation, int mirror, int nesterov, int steps,
               REAL bowl, REAL rate, REAL fastest, REAL shrink, REAL grow, REAL momentum, REAL entropy, REAL tol,
               In<REAL> matrix, In<REAL> bias, In<REAL> mix, In<REAL> slopes, Out<REAL> position, Out<REAL> scratch,
               Out<REAL> pushes, Out<Index> steps_taken) {
    __shared__ REAL sums[2][BLOCK / WARP];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (Index example = blockIdx.x; example < examples; example += gridDim.x) {
        const Index row = example * labels;
        const Out<REAL> iterate = position + row, velocity = scratch + 4 * row, point = velocity + labels;
        const Out<REAL> moved = point + labels, gradient = moved + labels, push = pushes + example * measurements;
        REAL own_rate = rate;
        EACH_LABEL(at) velocity[at] = point[at] = 0;
        for (int step = 0;; step++) {
            EACH_LABEL(at) {
                REAL ahead = iterate[at] + (nesterov && step < steps ? momentum : 0) * velocity[at];
                REAL y = mirror ? sigmoid(ahead) : clipped(ahead), least = 1e-12;
                if (!mirror) ahead = entropy != 0 ? log(fmax(y, least) / fmax(1 - y, least)) : 0;
                gradient[at] = slopes[row + at] + bowl * y - entropy * ahead;
                moved[at] = y - point[at];
                point[at] = y;
            }
            __syncthreads();
            for (int measurement = warp; measurement < measurements; measurement += BLOCK / WARP) {
                REAL total = 0;
                for (int at = lane; at < labels; at += WARP) total += matrix[Index(measurement) * labels + at] * point[at];
                total = sum_over<WARP>(total);
                const Index at = example * measurements + measurement;
                if (lane == 0) push[measurement] = mix[at] * slope(activation, total + bias[at]);
            }
            __syncthreads();
            REAL unsettled = 0, agreement = 0;
            EACH_LABEL(at) {
                REAL total = gradient[at];
                for (int measurement = 0; measurement < measurements; measurement++)
                    total -= push[measurement] * matrix[Index(measurement) * labels + at];
                gradient[at] = total;
                unsettled += !(total * ((total > 0) - point[at]) < tol);
                agreement += total * moved[at];
            }
            unsettled = sum_over<WARP>(unsettled), agreement = sum_over<WARP>(agreement);
            if (lane == 0) sums[0][warp] = unsettled, sums[1][warp] = agreement;
            __syncthreads();
            unsettled = agreement = 0;
            for (int other = 0; other < BLOCK / WARP; other++) unsettled += sums[0][other], agreement += sums[1][other];
            if (unsettled == 0 || step == steps) {
                if (threadIdx.x == 0) steps_taken[example] = unsettled == 0 ? step : -1;
                break;
            }
            if (fastest != 0) own_rate = step && agreement < 0 ? own_rate * shrink : fmin(own_rate * grow, fastest);
            EACH_LABEL(at) {
                velocity[at] = momentum * velocity[at] + own_rate * gradient[at];
                iterate[at] = mirror ? iterate[at] + velocity[at] : clipped(iterate[at] + velocity[at]);
            }
        }
        EACH_LABEL(at) iterate[at] = point[at];
    }
}
