// Belief propagation on pairs of binary variables. A table is a gain for agreeing, and a message is its log-odds.
// Factor f has the edges 2f and 2f + 1. Constant: MAXIMISE.

KERNEL collect(int sweep, double tol, Out<double> changes, Index variables, In<int> edge_at, In<int> edges,
               In<float> field, In<float> messages, Out<float> beliefs) {
    if (converged(changes, sweep, tol)) return;
    EACH(variable, variables) {
        double total = field[variable];  // at a hub, large terms cancel
        for (int at = edge_at[variable], stop = edge_at[variable + 1]; at < stop; at++) total += messages[edges[at]];
        beliefs[variable] = total;
    }
}

// log((e^(cavity + gain) + 1) / (e^cavity + e^gain)): the max-product message, plus what the lesser terms add.
HELPER float through(float cavity, float gain) {
    float largest = copysignf(fminf(fabsf(cavity), fabsf(gain)), cavity * gain);
    if (MAXIMISE) return largest;
    return largest + logf((1 + expf(-fabsf(cavity + gain))) / (1 + expf(-fabsf(cavity - gain))));
}

KERNEL send(int sweep, double tol, Out<double> changes, float damping, Index factors, In<int> scope, In<float> gain,
            In<float> beliefs, Out<float> messages) {
    if (converged(changes, sweep, tol)) return;
    float change = 0;
    EACH(factor, factors) {
        float to_first = messages[2 * factor], to_second = messages[2 * factor + 1];
        float first = beliefs[scope[2 * factor]] - to_first, second = beliefs[scope[2 * factor + 1]] - to_second;
        float first_step = (1 - damping) * (through(second, gain[factor]) - to_first);
        float second_step = (1 - damping) * (through(first, gain[factor]) - to_second);
        messages[2 * factor] = to_first + first_step;
        messages[2 * factor + 1] = to_second + second_step;
        change = fmaxf(change, fmaxf(fabsf(first_step), fabsf(second_step)));
    }
    report(changes, sweep, change);
}
