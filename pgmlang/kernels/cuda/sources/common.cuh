// Goes before every source. NVRTC has no host headers, so nothing is included.
// BLOCK, the threads of a block, and each source's own constants are defined by launch.py.

typedef long long Index;

#ifndef CHECKED_POINTERS
template <class T> using In = const T* __restrict__;  // nothing writes to it during the launch
template <class T> using Out = T*;
#endif

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#define HELPER __device__ __forceinline__

// The grid is no larger than fills the device, so a thread takes many items, and a warp takes adjacent ones.
#define EACH(at, count) \
    for (Index at = Index(blockIdx.x) * BLOCK + threadIdx.x; at < (count); at += Index(gridDim.x) * BLOCK)

#define NEVER __longlong_as_double(-4503599627370496LL)  // minus infinity, the log of 0

#define WARP 32
#define WHOLE_WARP 0xffffffffu

struct alignas(16) Quad {  // moved by one instruction
    float at[4];
};

// Over each run of `lanes` threads. Every thread of the warp must call these.
template <int lanes, class T> HELPER T sum_over(T value) {
#pragma unroll
    for (int apart = lanes / 2; apart; apart /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, apart);
    return value;
}

template <int lanes, class T> HELPER T max_over(T value) {
#pragma unroll
    for (int apart = lanes / 2; apart; apart /= 2) value = fmax(value, __shfl_xor_sync(WHOLE_WARP, value, apart));
    return value;
}

// The log of a sum of exponentials, in one pass.
struct LogSum {
    double peak, sum;

    HELPER LogSum() : peak(NEVER), sum(0) {}

    HELPER void add(double score, bool maximise = false) {
        if (score == NEVER) return;
        double ratio = maximise ? 0 : exp(-fabs(score - peak));
        sum = score > peak ? sum * ratio + 1 : sum + ratio;
        peak = fmax(peak, score);
    }

    HELPER double value() const { return peak + log(sum); }
};

// The row that holds the entry `at`. Rows are often equally long, so that is tried before a search.
HELPER Index row_of(In<Index> row_at, Index rows, Index at) {
    Index low = row_at[1] ? at / row_at[1] : 0, high = rows;
    if (low < rows && row_at[low] <= at && at < row_at[low + 1]) return low;
    for (low = 0; high - low > 1;) {
        Index middle = (low + high) / 2;
        if (row_at[middle] <= at) low = middle; else high = middle;
    }
    return low;
}

// The host queues many sweeps without waiting. Those after the one that converged do nothing.
HELPER bool converged(Out<double> changes, int sweep, double tol) { return sweep > 0 && changes[sweep - 1] < tol; }

// Doubles that are not negative are in the order of their bits, and a maximum does not depend on who comes first.
template <class T> HELPER void report(Out<double> changes, int sweep, T change) {
    double largest = max_over<WARP>(change);
    if (threadIdx.x % WARP == 0 && largest > 0)
        atomicMax((unsigned long long*)&changes[sweep], (unsigned long long)__double_as_longlong(largest));
}
