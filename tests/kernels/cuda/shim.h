// What CUDA gives a kernel, for g++. Pointers know their bounds, and threads are the fibers of threads.cpp.

#define CHECKED_POINTERS
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("shared_memory")))

struct Place {
    unsigned x;
};

extern "C" {
extern Place threadIdx, blockIdx, gridDim;
extern bool block_is_new;
[[gnu::weak, gnu::visibility("hidden")]] extern char __start_shared_memory[], __stop_shared_memory[];
[[noreturn]] void fail(const char* what, long long first, long long second);
void meet(int threads, int line);
unsigned long long exchange(unsigned long long bits, int apart, int line);
}

template <class T> struct Checked {
    T* start;
    long long count, offset;

    T& operator[](long long at) const {
        if ((unsigned long long)(offset + at) >= (unsigned long long)count)
            fail("index %lld is outside an array of %lld", offset + at, count);
        return start[offset + at];
    }

    Checked operator+(long long by) const { return {start, count, offset + by}; }
};

template <class T> using In = Checked<const T>;
template <class T> using Out = Checked<T>;

inline void __syncthreads(int line = __builtin_LINE()) { meet(0, line); }
inline void __syncwarp(int line = __builtin_LINE()) { meet(32, line); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int apart, int line = __builtin_LINE()) {
    if (mask != ~0u || apart < 1 || apart > 31) fail("a shuffle has the mask %llx and the distance %lld", mask, apart);
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = exchange(bits, apart, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

inline void atomicMax(unsigned long long* target, unsigned long long value) {
    if (value > *target) *target = value;
}

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

namespace maths {
#define OF_ONE(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline float name##f(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define OF_TWO(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
OF_ONE(exp) OF_ONE(log) OF_ONE(sqrt) OF_ONE(fabs) OF_TWO(fmax) OF_TWO(fmin) OF_TWO(copysign)
}
using namespace maths;

// As on a GPU, a kernel gets the bytes of its arguments. Their sizes are checked against the C++ types.
struct Argument {
    void* data;
    long long bytes, item;  // item is 0 for a number
};

template <class T> struct Unpack {
    static T of(Argument given) {
        if (given.item || given.bytes != sizeof(T)) fail("a number of %lld bytes is given %lld", sizeof(T), given.bytes);
        return *(T*)given.data;
    }
};

template <class T> struct Unpack<Checked<T>> {
    static Checked<T> of(Argument given) {
        if (given.item != (sizeof(T) == 16 ? 4 : sizeof(T))) fail("entries of %lld bytes are given %lld", sizeof(T), given.item);
        if ((unsigned long long)given.data % alignof(T)) fail("an array is not aligned to %lld", alignof(T), 0);
        return {(T*)given.data, given.bytes / (long long)sizeof(T), 0};
    }
};

template <class... Types> struct Call {
    template <int... at> static void with(void (*kernel)(Types...), Argument* given) {
        kernel(Unpack<Types>::of(given[at])...);
    }
};

template <class... Types> void call(void (*kernel)(Types...), Argument* given, int count) {
    if (count != sizeof...(Types)) fail("%lld parameters are given %lld arguments", sizeof...(Types), count);
    if (block_is_new) __builtin_memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);  // NaN
    block_is_new = false;
    Call<Types...>::template with<__integer_pack(int(sizeof...(Types)))...>(kernel, given);
}
