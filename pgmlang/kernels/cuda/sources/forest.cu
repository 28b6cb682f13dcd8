// Forward-backward and Viterbi on a forest of pairs, in float64 logs. A warp takes a tree, and its threads the states.
// A *node* is a place in breadth-first order. `up` and `down` are where the slots of the factor above a node start:
// those of the node's own states, and those of its parent's.

#define EACH_TREE(tree) \
    for (Index tree = (Index(blockIdx.x) * BLOCK + threadIdx.x) / WARP; tree < trees; \
         tree += Index(gridDim.x) * (BLOCK / WARP))
#define EACH_STATE(state, count) for (int state = threadIdx.x % WARP; state < (count); state += WARP)

// The table between a node and its parent.
struct Link {
    Index start;
    int size, parent_size;
    bool parent_first;

    HELPER Index entry(int state, int parent_state) const {
        return start + (parent_first ? parent_state * size + state : state * parent_size + parent_state);
    }
};

#define LINK(node) Link{table_at[node], int(size[node]), int(size[parent[node]]), parent_first[node]}

// Turns `scores` from unaries into log-marginals. A factor's log-belief is then its table plus its two `cavities`.
KERNEL sum_product(Index trees, In<Index> tree_at, In<Index> state_at, In<Index> size, In<Index> parent,
                   In<Index> table_at, In<bool> parent_first, In<Index> up, In<Index> down, In<double> tables,
                   Out<double> scores, Out<double> cavities, Out<double> log_z) {
    EACH_TREE(tree) {
        const Index root = tree_at[tree], stop = tree_at[tree + 1];
        for (Index node = stop - 1; node > root; node--) {
            const Link link = LINK(node);
            EACH_STATE(above, link.parent_size) {
                LogSum sum;
                for (int state = 0; state < link.size; state++)
                    sum.add(scores[state_at[node] + state] + tables[link.entry(state, above)]);
                scores[state_at[parent[node]] + above] += cavities[down[node] + above] = sum.value();
            }
            __syncwarp();
        }
        LogSum whole;
        for (int state = 0; state < size[root]; state++) whole.add(scores[state_at[root] + state]);
        __syncwarp();
        if (threadIdx.x % WARP == 0) log_z[tree] = whole.value();
        if (whole.peak > NEVER) EACH_STATE(state, size[root]) scores[state_at[root] + state] -= whole.value();
        for (Index node = root + 1; node < stop; node++) {  // a thread reads only those of `scores` that it wrote
            const Link link = LINK(node);
            EACH_STATE(above, link.parent_size) {
                double belief = scores[state_at[parent[node]] + above];
                cavities[down[node] + above] = belief == NEVER ? NEVER : belief - cavities[down[node] + above];
            }
            __syncwarp();
            EACH_STATE(state, link.size) {
                LogSum sum;
                for (int above = 0; above < link.parent_size; above++)
                    sum.add(cavities[down[node] + above] + tables[link.entry(state, above)]);
                cavities[up[node] + state] = scores[state_at[node] + state];
                scores[state_at[node] + state] += sum.value();
            }
        }
    }
}

// Of equally good states it takes the first. `best` holds the node's best state for each of its parent's.
KERNEL max_sum(Index trees, In<Index> tree_at, In<Index> state_at, In<Index> size, In<Index> parent,
               In<Index> table_at, In<bool> parent_first, In<Index> down, In<double> tables, Out<double> scores,
               Out<int> best, Out<int> chosen, Out<bool> possible) {
    EACH_TREE(tree) {
        const Index root = tree_at[tree], stop = tree_at[tree + 1];
        for (Index node = stop - 1; node > root; node--) {
            const Link link = LINK(node);
            EACH_STATE(above, link.parent_size) {
                double peak = NEVER;
                int winner = 0;
                for (int state = 0; state < link.size; state++) {
                    double score = scores[state_at[node] + state] + tables[link.entry(state, above)];
                    if (score > peak) peak = score, winner = state;
                }
                scores[state_at[parent[node]] + above] += peak;
                best[down[node] + above] = winner;
            }
            __syncwarp();
        }
        if (threadIdx.x % WARP) continue;
        int winner = 0;
        for (int state = 1; state < size[root]; state++)
            if (scores[state_at[root] + state] > scores[state_at[root] + winner]) winner = state;
        for (Index node = root; node < stop; node++) {
            chosen[node] = node == root ? winner : best[down[node] + chosen[parent[node]]];
            possible[node] = scores[state_at[node] + chosen[node]] > NEVER;
        }
    }
}
