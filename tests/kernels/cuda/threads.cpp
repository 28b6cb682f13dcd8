// Runs a grid on one core. Each thread of a block is a fiber, which runs until it meets a barrier. The order of the
// warps, and of the threads in each, is turned round from launch to launch, and a warp runs as far ahead as it can. So a
// missing barrier changes the result.

#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <setjmp.h>
#include <stdio.h>
#include <ucontext.h>

constexpr int MOST = 1024, WARP = 32, STACK = 1 << 16;

struct Place {
    unsigned x;
};

enum State { UNBORN, READY, AT_WARP, AT_BLOCK, DONE };

struct Fiber {
    jmp_buf place;
    State state;
    int line, turn;
    unsigned long long offered[2];
};

extern "C" {
Place threadIdx, blockIdx, gridDim;
bool block_is_new;
}

static Fiber fibers[MOST];
alignas(16) static char stacks[MOST][STACK];
static jmp_buf scheduler;
static char fault[200];
static void (*kernel)(void*, int);
static void* arguments;
static int argument_count;
static bool backwards;

static void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) kernel(arguments, argument_count), pause_as(DONE);
}

static void resume(int thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].state != UNBORN) _longjmp(fibers[thread].place, 1);
    static ucontext_t first;  // only to start: switching by contexts would make a system call each time
    getcontext(&first);
    first.uc_stack = {stacks[thread], 0, STACK};
    makecontext(&first, live, 0);
    setcontext(&first);
}

extern "C" [[noreturn]] void fail(const char* what, long long first, long long second) {
    snprintf(fault, sizeof fault, what, first, second);
    _longjmp(scheduler, 1);
}

extern "C" void __ubsan_handle_out_of_bounds(void*, long long index) {
    fail("index %lld is outside a shared or local array", index, 0);
}

extern "C" void meet(int threads, int line) {
    fibers[threadIdx.x].line = line;
    pause_as(threads ? AT_WARP : AT_BLOCK);
}

extern "C" unsigned long long exchange(unsigned long long bits, int apart, int line) {
    Fiber& own = fibers[threadIdx.x];
    int turn = own.turn ^= 1;  // the partner may have made its next offer by the time this one is read
    own.offered[turn] = bits;
    meet(WARP, line);
    return fibers[threadIdx.x ^ apart].offered[turn];
}

static bool together(int first, int count) {
    for (int thread = first; thread < first + count && !*fault; thread++)
        if (fibers[thread].state != fibers[first].state || (fibers[first].state != DONE && fibers[thread].line != fibers[first].line))
            snprintf(fault, sizeof fault, "threads %d and %d do not meet at one barrier", first, thread);
    return !*fault;
}

static bool run_block(int threads) {
    block_is_new = true;
    for (int thread = 0; thread < threads; thread++) fibers[thread].turn = 0;
    do {
        for (int count = 0; count < threads; count += WARP) {
            int first = backwards ? threads - WARP - count : count;
            do {
                for (int lane = 0; lane < WARP && !*fault; lane++) resume(first + (backwards ? WARP - 1 - lane : lane));
                if (!together(first, WARP)) return false;
            } while (fibers[first].state == AT_WARP);
        }
    } while (together(0, threads) && fibers[0].state == AT_BLOCK);
    return !*fault;
}

// Returns what went wrong, or an empty text.
extern "C" const char* launch(void (*entry)(void*, int), int blocks, int threads, void* given, int count, int reversed) {
    kernel = entry, arguments = given, argument_count = count, gridDim.x = blocks, backwards = reversed, *fault = 0;
    for (int block = 0; block < blocks; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (run_block(threads)) continue;
        for (Fiber& fiber : fibers) fiber.state = UNBORN;
        break;
    }
    return fault;
}
