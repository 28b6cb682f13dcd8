// Any factors, in float64 logs: the safe path of belief propagation, and the beliefs that training needs.
// Names are those of `Flat`. A *slot* is a state of an edge's variable, and edge e's slots start at slot_at[e].

KERNEL collect(int sweep, double tol, Out<double> changes, Index variables, In<Index> state_at, In<double> unary,
               In<int> edge_at, In<int> edges, In<Index> slot_at, In<double> messages, Out<double> beliefs) {
    if (converged(changes, sweep, tol)) return;
    EACH(at, state_at[variables]) {
        Index variable = row_of(state_at, variables, at), state = at - state_at[variable];
        double total = unary[at];
        for (int edge = edge_at[variable]; edge < edge_at[variable + 1]; edge++)
            total += messages[slot_at[edges[edge]] + state];
        beliefs[at] = total;
    }
}

// A state with no belief left stays so: 0/0 = 0.
KERNEL leave_out(int sweep, double tol, Out<double> changes, Index edge_count, In<Index> slot_at, In<int> scope,
                 In<int> factor_of, In<double> shares, In<Index> state_at, In<double> beliefs, In<double> messages,
                 Out<double> cavities) {
    if (converged(changes, sweep, tol)) return;
    EACH(slot, slot_at[edge_count]) {
        Index edge = row_of(slot_at, edge_count, slot);
        double belief = beliefs[state_at[scope[edge]] + slot - slot_at[edge]];
        cavities[slot] = belief == NEVER ? NEVER : belief - messages[slot] / shares[factor_of[edge]];
    }
}

// The cavities of the edges first … last, apart from `skipped`, at their joint state with this number.
HELPER double cavities_at(In<Index> slot_at, In<double> cavities, Index first, Index last, Index skipped, int number) {
    double total = 0;
    for (Index edge = last; edge >= first; edge--) {
        if (edge == skipped) continue;
        int size = slot_at[edge + 1] - slot_at[edge];
        total += cavities[slot_at[edge] + number % size];
        number /= size;
    }
    return total;
}

// For each slot: over the entries of the table that have it, the entry times the other edges' cavities.
KERNEL marginalise(int sweep, double tol, Out<double> changes, int maximise, Index edge_count, In<Index> slot_at,
                   In<int> factor_of, In<Index> scope_at, In<Index> table_at, In<double> weight, In<double> tables,
                   In<double> cavities, Out<double> sums) {
    if (converged(changes, sweep, tol)) return;
    EACH(slot, slot_at[edge_count]) {
        Index target = row_of(slot_at, edge_count, slot), factor = factor_of[target];
        Index first = scope_at[factor], last = scope_at[factor + 1] - 1;
        int size = slot_at[target + 1] - slot_at[target], state = slot - slot_at[target], before = 1, after = 1;
        for (Index edge = first; edge < target; edge++) before *= slot_at[edge + 1] - slot_at[edge];
        for (Index edge = target + 1; edge <= last; edge++) after *= slot_at[edge + 1] - slot_at[edge];
        Index table = table_at[factor], other = slot_at[first + last - target];
        LogSum sum;
        for (int outer = 0; outer < before; outer++) {
            for (int inner = 0; inner < after; inner++) {
                int number = outer * after + inner;
                double rest = last == first + 1 ? cavities[other + number]
                                                : cavities_at(slot_at, cavities, first, last, target, number);
                sum.add(rest + weight[factor] * tables[table + (outer * size + state) * after + inner], maximise);
            }
        }
        sums[slot] = sum.value();
    }
}

// `lowest` stops loops of hard constraints from pushing a finite message down without end.
KERNEL deliver(int sweep, double tol, Out<double> changes, double damping, double lowest, Index edge_count,
               In<Index> slot_at, In<int> factor_of, In<double> shares, In<double> cavities, In<double> sums,
               Out<double> messages) {
    if (converged(changes, sweep, tol)) return;
    double change = 0;
    EACH(edge, edge_count) {
        double peak = NEVER;
        for (Index slot = slot_at[edge]; slot < slot_at[edge + 1]; slot++)
            if (cavities[slot] > NEVER) peak = fmax(peak, sums[slot]);
        for (Index slot = slot_at[edge]; slot < slot_at[edge + 1]; slot++) {
            double old = messages[slot], fresh = NEVER;
            if (cavities[slot] > NEVER && sums[slot] > NEVER) {
                fresh = fmax(shares[factor_of[edge]] * (sums[slot] - peak), lowest);
                fresh += damping * (old - fresh);
            }
            if (fresh != old) change = fmax(change, fabs(fresh - old));
            messages[slot] = fresh;
        }
    }
    report(changes, sweep, change);
}

// Turns each row into log-probabilities. One that is all minus infinity stays so.
KERNEL normalise_rows(Index rows, In<Index> row_at, Out<double> scores, Out<double> log_sums) {
    EACH(row, rows) {
        LogSum sum;
        for (Index at = row_at[row]; at < row_at[row + 1]; at++) sum.add(scores[at]);
        log_sums[row] = sum.value();
        if (sum.peak == NEVER) continue;
        double rest = log(sum.sum);
        for (Index at = row_at[row]; at < row_at[row + 1]; at++) scores[at] = scores[at] - sum.peak - rest;
    }
}

// Finds the log of the sum of each factor's belief, and turns `sums` into that belief's marginals.
KERNEL normalise_factors(Index factors, In<Index> scope_at, In<Index> slot_at, In<double> cavities, Out<double> sums,
                         Out<double> log_sums) {
    EACH(factor, factors) {
        Index start = slot_at[scope_at[factor]];
        LogSum sum;
        for (Index slot = start; slot < slot_at[scope_at[factor] + 1]; slot++) sum.add(sums[slot] + cavities[slot]);
        double log_sum = log_sums[factor] = sum.value();
        for (Index slot = start; slot < slot_at[scope_at[factor + 1]]; slot++)
            sums[slot] = log_sum == NEVER ? 0 : exp(sums[slot] + cavities[slot] - log_sum);
    }
}

// The beliefs of the factors that share a table are added in two stages, each in a fixed order. A *part* is a few of
// them: members[member_at[part]] and on.
KERNEL add_beliefs(Index parts, In<Index> part_at, In<Index> member_at, In<int> members, In<Index> scope_at,
                   In<Index> slot_at, In<Index> table_at, In<double> weight, In<double> tables, In<double> cavities,
                   In<double> log_sums, Out<double> partial) {
    EACH(at, part_at[parts]) {
        Index part = row_of(part_at, parts, at);
        int entry = at - part_at[part];
        double score = tables[table_at[members[member_at[part]]] + entry], total = 0;
        for (Index member = member_at[part]; member < member_at[part + 1]; member++) {
            Index factor = members[member];
            double rest = cavities_at(slot_at, cavities, scope_at[factor], scope_at[factor + 1] - 1, -1, entry);
            if (log_sums[factor] > NEVER) total += exp(weight[factor] * score + rest - log_sums[factor]);
        }
        partial[at] = total;
    }
}

// Of the tables in use, number t has the parts first_part[t] and on, and its entries are numbered from entry_at[t].
KERNEL add_parts(Index used, In<Index> entry_at, In<Index> first_part, In<Index> part_at, In<Index> used_at,
                 In<double> partial, Out<double> totals) {
    EACH(at, entry_at[used]) {
        Index table = row_of(entry_at, used, at), entry = at - entry_at[table];
        Index size = entry_at[table + 1] - entry_at[table], stop = part_at[first_part[table + 1]];
        double total = 0;
        for (Index from = part_at[first_part[table]] + entry; from < stop; from += size) total += partial[from];
        totals[used_at[table] + entry] = total;
    }
}
