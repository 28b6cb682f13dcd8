// Belief propagation on pairs of variables with STATES states each, in float32 logs. Factor f has the edges 2f and
// 2f + 1, and a rule of bp/pair_rules.py. A message is a row of quads, and LANES adjacent threads share a factor.
// Constants: STATES, LANES, MAXIMISE, the rules' numbers, REPELS if some rule is REPEL, and MIXES unless all are Potts.

constexpr int WIDTH = (STATES + 3) / 4;           // quads in a row
constexpr int QUADS = (WIDTH + LANES - 1) / LANES;  // quads of one thread
constexpr int GROUPS = BLOCK / LANES;

#define EACH_STATE(lane) \
    _Pragma("unroll") for (int q = 0; q < QUADS; q++) _Pragma("unroll") for (int n = 0; n < 4; n++) \
        if (int state = 4 * (q * LANES + (lane)) + n; state < STATES)

KERNEL collect(int sweep, double tol, Out<double> changes, Index variables, In<int> edge_at, In<int> edges,
               In<Quad> unary, In<Quad> messages, Out<Quad> beliefs) {
    if (converged(changes, sweep, tol)) return;
    EACH(at, variables * WIDTH) {
        Index variable = at / WIDTH;
        Quad total = unary[at];
#pragma unroll 4
        for (int edge = edge_at[variable], stop = edge_at[variable + 1]; edge < stop; edge++) {
            Quad message = messages[Index(edges[edge]) * WIDTH + at % WIDTH];
#pragma unroll
            for (int n = 0; n < 4; n++) total.at[n] += message.at[n];
        }
        beliefs[at] = total;
    }
}

// The semiring: plain numbers for sum-product, and logs for max-product.
HELPER float zero() { return MAXIMISE ? float(NEVER) : 0.0f; }
HELPER float plus(float a, float b) { return MAXIMISE ? fmaxf(a, b) : a + b; }
HELPER float times(float a, float b) { return MAXIMISE ? a + b : a * b; }
constexpr float ONE = MAXIMISE ? 0.0f : 1.0f;

// A thread's part of a belief without one message, scaled so that the best state has ONE.
struct Cavity {
    Quad quads[QUADS];
    float total, below, ties;  // over all the states; over those below the best; and how many are the best

    HELPER void normalise(int lane) {
        float peak = NEVER;
        EACH_STATE(lane) peak = fmaxf(peak, quads[q].at[n]);
        peak = max_over<LANES>(peak);
        total = below = zero(), ties = 0;
        EACH_STATE(lane) {
            float value = quads[q].at[n] = MAXIMISE ? quads[q].at[n] - peak : expf(quads[q].at[n] - peak);
            total += value;
            if (value == ONE) ties += 1; else below = plus(below, value);
        }
        total = MAXIMISE ? ONE : sum_over<LANES>(total);
        if (REPELS) below = MAXIMISE ? max_over<LANES>(below) : sum_over<LANES>(below), ties = sum_over<LANES>(ties);
    }

    // Over all the states but one that has this value. Taking the best from the total would lose the rest.
    HELPER float without(float value) const {
        if (MAXIMISE) return value == ONE && ties == 1 ? below : ONE;
        return value == ONE ? below + (ties - 1) : total - value;
    }
};

// Every state gives `floor`, and those within `reach` give more: `step` to the power of their distance.
HELPER float band(const float (&row)[STATES + 1], int state, float value, float total, float step, float floor,
                  int reach) {
    float result = MAXIMISE ? fmaxf(value, floor) : floor * total + (1 - floor) * value, entry = ONE;
    for (int distance = 1; MIXES && distance <= reach; distance++) {
        entry = times(entry, step);
        float left = state >= distance ? row[state - distance] : zero();
        float right = state + distance < STATES ? row[state + distance] : zero();
        result = plus(result, times(MAXIMISE ? entry : entry - floor, plus(left, right)));
    }
    return result;
}

KERNEL send(int sweep, double tol, Out<double> changes, float damping, Index factors, In<int> scope,
            In<char> rules, In<Index> where, In<float> steps, In<float> floors, In<Quad> tables, In<Quad> beliefs,
            Out<Quad> messages) {
    if (converged(changes, sweep, tol)) return;
    __shared__ float rows[2][MIXES ? GROUPS : 1][STATES + 1];  // one more, to spread the groups over the banks
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    float change = 0;
    for (Index first = Index(blockIdx.x) * GROUPS; first < factors; first += Index(gridDim.x) * GROUPS) {
        const bool live = first + group < factors;  // the others only keep their warp whole
        const Index factor = live ? first + group : first;
        Quad old[2][QUADS] = {};
        Cavity cavities[2] = {};
#pragma unroll
        for (int side = 0; side < 2; side++) {
#pragma unroll
            for (int q = 0; q < QUADS; q++) {
                if (!live || q * LANES + lane >= WIDTH) continue;
                old[side][q] = messages[(2 * factor + side) * WIDTH + q * LANES + lane];
                cavities[side].quads[q] = beliefs[Index(scope[2 * factor + side]) * WIDTH + q * LANES + lane];
            }
        }
        const int rule = rules[factor];
        const Index place = MIXES ? where[factor] : 0;
        const float step = steps[factor], floor = floors[factor];
#pragma unroll
        for (int side = 0; side < 2; side++) {
            EACH_STATE(lane) cavities[side].quads[q].at[n] -= old[side][q].at[n];
            cavities[side].normalise(lane);
            if (MIXES) EACH_STATE(lane) rows[side][group][state] = cavities[side].quads[q].at[n];
        }
        if (MIXES) __syncwarp();
#pragma unroll
        for (int side = 0; side < 2; side++) {
            if (!live) continue;
            const Cavity& cavity = cavities[side];
            const auto& row = rows[side][MIXES ? group : 0];
            Quad fresh[QUADS];
            if (MIXES && (rule == TABLE || rule == SCALED)) {
                EACH_STATE(lane) fresh[q].at[n] = zero();
                for (int from = 0; from < STATES; from++) {
                    Quad entries[QUADS];
#pragma unroll
                    for (int q = 0; q < QUADS; q++)
                        if (q * LANES + lane < WIDTH)
                            entries[q] = tables[place / 4 + (side * STATES + from) * WIDTH + q * LANES + lane];
                    EACH_STATE(lane) {
                        float entry = entries[q].at[n];
                        if (rule == SCALED) entry = MAXIMISE ? step * entry + floor : expf(step * entry + floor);
                        fresh[q].at[n] = plus(fresh[q].at[n], times(entry, row[from]));
                    }
                }
            } else {
                EACH_STATE(lane) {
                    float value = cavity.quads[q].at[n];
                    fresh[q].at[n] = REPELS && rule == REPEL
                                         ? plus(times(step, value), times(floor, cavity.without(value)))
                                         : band(row, state, value, cavity.total, step, floor, place);
                }
            }
            const float scale = 1 / cavity.total;
            EACH_STATE(lane) {
                float& message = old[1 - side][q].at[n];
                float move = (1 - damping) * ((MAXIMISE ? fresh[q].at[n] : logf(fresh[q].at[n] * scale)) - message);
                message += move;
                change = fmaxf(change, fabsf(move));
            }
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                if (q * LANES + lane < WIDTH)
                    messages[(2 * factor + 1 - side) * WIDTH + q * LANES + lane] = old[1 - side][q];
        }
        if (MIXES) __syncwarp();
    }
    report(changes, sweep, change);
}
