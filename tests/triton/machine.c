/* Runs a kernel's instructions, which ptx.py has decoded, one CUDA thread at a time.
 *
 * A thread runs alone until an instruction needs its warp or its block. A warp runs alone from one
 * barrier to the next, and a block from start to end. So whatever a kernel assumes about the order
 * of threads, and does not enforce, fails in one order or the other.
 */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OPCODES }; /* From the command line. */
enum { FINE, OUT_OF_BOUNDS, MISALIGNED, DIVERGENT_WARP, DIVERGENT_BARRIER };
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { WARP = 32, MAX_THREADS = 1024 };

typedef struct { int32_t kind, bits; } Type; /* 'u', 's', 'f', or 'B' for bfloat16 */

/* An operand is a register's number, or ~n for constant n. The first registers hold the thread's
 * index, its block's three, and the grid's three sizes. */
typedef struct {
    int32_t opcode;
    Type result, source;
    int32_t guard, unless, target, a, b, c;
    int32_t detail; /* An alignment, a set of outcomes, a place to jump to, or "flush to zero". */
    int32_t counted; /* 0 for the further elements of a vector instruction. */
} Instruction;

typedef struct { uint64_t begin, end; } Region;

typedef struct {
    const Instruction *code;
    const uint64_t *constants;
    const Region *regions; /* The tensors among the arguments. */
    int64_t region_count, registers, shared_bytes, warps, grid[3];
    int64_t order; /* 0 ascends, 1 descends, and any other is the seed of a shuffle. */
    int64_t slowest_warp, stores; /* Written: the most instructions in a warp; global stores. */
} Launch;

typedef struct { const Instruction *next; uint64_t *registers; int64_t executed; } Thread;

static Launch *launch;
static int fault;
static char shared[1 << 16];

static uint64_t raw(const Thread *thread, int operand) {
    return operand < 0 ? launch->constants[~operand] : thread->registers[operand];
}

static int64_t as_integer(uint64_t bits, Type type) {
    int spare = 64 - type.bits;
    return type.kind == 's' ? (int64_t)(bits << spare) >> spare : (int64_t)(bits << spare >> spare);
}

static double as_real(uint64_t bits, Type type) {
    union { uint64_t bits; float single; double twice; } value = {bits};
    if (type.kind == 'B') value.bits <<= 16;
    if (type.kind == 'B' || type.bits == 32) return value.single;
    if (type.bits == 64) return value.twice;
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

/* Round to the nearest float16 or bfloat16, ties to even. */
static uint64_t from_real_to_half(double real, Type type) {
    int fraction = type.kind == 'B' ? 7 : 10, bias = type.kind == 'B' ? 127 : 15;
    uint64_t sign = signbit(real) ? 0x8000 : 0, infinity = (2 * bias + 1) << fraction;
    if (isnan(real)) return 0x7fff;
    if (isinf(real)) return sign | infinity;
    int exponent = fabs(real) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(real);
    uint64_t bits = rint(ldexp(fabs(real), fraction - exponent));
    bits += (uint64_t)(exponent + bias - 1) << fraction;
    return sign | (bits < infinity ? bits : infinity);
}

static uint64_t from_real(double real, Type type) {
    if (type.bits == 16) return from_real_to_half(real, type);
    union { uint64_t bits; float single; double twice; } value = {0};
    if (type.bits == 64) value.twice = real; else value.single = real;
    return value.bits;
}

static int is_real(Type type) { return type.kind == 'f' || type.kind == 'B'; }

static double flushed(double x, int flush) {
    return flush && fabs(x) < 0x1p-126 ? copysign(0, x) : x;
}

/* Rounding a double to float32 gives what one float32 operation would, except for a fused one. */
static uint64_t real_result(const Instruction *op, uint64_t x, uint64_t y, uint64_t z) {
    int flush = op->opcode != SETP && op->detail;
    double a = flushed(as_real(x, op->source), flush), b = flushed(as_real(y, op->source), flush);
    double c = flushed(as_real(z, op->source), flush), result;
    switch (op->opcode) {
    case SETP: return !!(op->detail & (a < b ? LESS : a == b ? EQUAL : a > b ? GREATER : UNORDERED));
    case CVT: result = a; break;
    case ADD: result = a + b; break;
    case SUB: result = a - b; break;
    case MUL: result = a * b; break;
    case DIV: result = a / b; break;
    case FMA: result = op->result.bits == 32 ? fmaf(a, b, c) : fma(a, b, c); break;
    case MIN: result = fmin(a, b); break;
    case MAX: result = fmax(a, b); break;
    case NEG: result = -a; break;
    case ABS: result = fabs(a); break;
    case EX2: result = exp2(a); break;
    default: abort();
    }
    return from_real(flushed(result, flush), op->result);
}

static uint64_t integer_result(const Instruction *op, uint64_t x, uint64_t y, uint64_t z) {
    int64_t a = as_integer(x, op->source), b = as_integer(y, op->source);
    int below = op->source.kind == 's' ? a < b : (uint64_t)a < (uint64_t)b;
    uint32_t shift = y;
    switch (op->opcode) {
    case SETP: return !!(op->detail & (below ? LESS : a == b ? EQUAL : GREATER));
    case CVT: return is_real(op->result) ? from_real(a, op->result) : (uint64_t)a;
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case MAD: return a * b + z;
    case DIV: return a / b;
    case REM: return a % b;
    case MIN: return below ? a : b;
    case MAX: return below ? b : a;
    case NEG: return -a;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case NOT: return ~a;
    case SHL: return shift < 64 ? a << shift : 0;
    case SHR: return op->source.kind == 's' ? (uint64_t)(a >> shift) : (uint64_t)a >> shift;
    case BFE: return as_integer(a >> shift, (Type){op->source.kind, z});
    case PACK: return a | b << op->source.bits;
    default: abort();
    }
}

/* NULL after a fault. */
static char *locate(uint64_t address, int size, int alignment, int is_shared) {
    if (address % alignment) return fault = MISALIGNED, NULL;
    if (is_shared && (uint32_t)address + (int64_t)size <= launch->shared_bytes)
        return shared + (uint32_t)address;
    for (int i = 0; !is_shared && i < launch->region_count; i++)
        if (launch->regions[i].begin <= address && address + size <= launch->regions[i].end)
            return (char *)address;
    return fault = OUT_OF_BOUNDS, NULL;
}

/* Stop before the first instruction that needs other threads, or after a fault. */
static void run_alone(Thread *thread) {
    for (const Instruction *op = thread->next;; op++) {
        thread->executed += op->counted;
        if ((raw(thread, op->guard) & 1) == op->unless) continue;
        uint64_t a = raw(thread, op->a), b = raw(thread, op->b), c = raw(thread, op->c);
        uint64_t *target = thread->registers + op->target, loaded = 0;
        int size = op->source.bits / 8;
        char *place;
        switch (op->opcode) {
        case RET: case BAR: case BAR_WARP: case SHFL: case REDUX_MIN: case REDUX_MAX: case LDMATRIX:
            thread->next = op;
            return;
        case BRA: op = launch->code + op->detail - 1; break;
        case MOV: *target = a; break;
        case SELP: *target = c & 1 ? a : b; break;
        case LD_GLOBAL: case LD_SHARED:
            if (!(place = locate(a + b, size, op->detail, op->opcode == LD_SHARED))) return;
            memcpy(&loaded, place, size);
            *target = as_integer(loaded, op->source);
            break;
        case ST_GLOBAL: case ST_SHARED:
            if (!(place = locate(a + b, size, op->detail, op->opcode == ST_SHARED))) return;
            memcpy(place, &c, size);
            launch->stores += op->opcode == ST_GLOBAL;
            break;
        default: *target = (is_real(op->source) ? real_result : integer_result)(op, a, b, c);
        }
    }
}

/* What an instruction of the whole warp gives to one lane. */
static uint64_t exchanged(const Instruction *op, const Thread *warp, int lane) {
    if (op->opcode == SHFL) return raw(warp + (lane ^ raw(warp + lane, op->b) % WARP), op->a);
    if (op->opcode == LDMATRIX) { /* Lanes 8m to 8m + 7 point at the rows of matrix m. */
        const Thread *row = warp + 8 * op->detail + lane / 4;
        char *place = locate(raw(row, op->a) + raw(row, op->b), 16, 16, 1);
        return place ? ((uint32_t *)place)[lane % 4] : 0;
    }
    int64_t best = as_integer(raw(warp, op->a), op->source);
    for (int other = 1; other < WARP; other++) {
        int64_t value = as_integer(raw(warp + other, op->a), op->source);
        if (op->opcode == REDUX_MIN ? value < best : value > best) best = value;
    }
    return best;
}

static void arrange(int *turns, int count) {
    for (int i = 0; i < count; i++) {
        int other = launch->order > 1 ? rand() % (i + 1) : i;
        turns[i] = turns[other];
        turns[other] = launch->order == 1 ? count - 1 - i : i;
    }
}

/* Return the barrier, or the end, that the warp has reached. */
static const Instruction *run_warp(Thread *warp) {
    int lanes[WARP] = {0};
    uint64_t results[WARP];
    for (;;) {
        arrange(lanes, WARP);
        for (int i = 0; i < WARP && !fault; i++) run_alone(warp + lanes[i]);
        const Instruction *op = warp->next;
        for (int lane = 0; lane < WARP && !fault; lane++)
            if (warp[lane].next++ != op) fault = DIVERGENT_WARP;
        if (fault || op->opcode == BAR || op->opcode == RET) return op;
        if (op->opcode == BAR_WARP) continue;
        for (int lane = 0; lane < WARP; lane++) results[lane] = exchanged(op, warp, lane);
        for (int lane = 0; lane < WARP; lane++) warp[lane].registers[op->target] = results[lane];
    }
}

static void run_block(int block, uint64_t *registers) {
    static Thread threads[MAX_THREADS];
    int64_t *grid = launch->grid;
    int x = block % grid[0], y = block / grid[0] % grid[1], z = block / grid[0] / grid[1];
    int warps[MAX_THREADS / WARP] = {0};
    for (int i = 0; i < WARP * launch->warps; i++) {
        uint64_t place[] = {i, x, y, z, grid[0], grid[1], grid[2]};
        threads[i] = (Thread){launch->code, registers + i * launch->registers, 0};
        memcpy(threads[i].registers, place, sizeof place);
    }
    memset(shared, 0xff, launch->shared_bytes); /* NaN */
    const Instruction *reached = NULL;
    do {
        arrange(warps, launch->warps);
        for (int i = 0; i < launch->warps && !fault; i++) {
            const Instruction *op = run_warp(threads + WARP * warps[i]);
            if (i && op != reached && !fault) fault = DIVERGENT_BARRIER;
            reached = op;
        }
    } while (!fault && reached->opcode == BAR);
    for (int i = 0; i < WARP * launch->warps; i++)
        if (threads[i].executed > launch->slowest_warp) launch->slowest_warp = threads[i].executed;
}

int run(Launch *given) {
    launch = given, fault = FINE;
    srand(launch->order);
    int count = launch->grid[0] * launch->grid[1] * launch->grid[2];
    int *blocks = calloc(count, sizeof *blocks);
    uint64_t *registers = calloc(WARP * launch->warps * launch->registers, sizeof *registers);
    arrange(blocks, count);
    for (int i = 0; i < count && !fault; i++) run_block(blocks[i], registers);
    free(blocks), free(registers);
    return fault;
}
