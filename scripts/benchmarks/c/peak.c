/* Multiply-adds as fast as one core can do them: independent chains, all in registers. */
#if defined __AVX512F__
#define BYTES 64
#elif defined __AVX__
#define BYTES 32
#else
#define BYTES 16
#endif
#ifdef __aarch64__
#define CHAINS 24
#else
#define CHAINS 12
#endif

typedef REAL Vector __attribute__((vector_size(BYTES)));
volatile REAL factor = 0.5, sink;

/* Gives how many it did. */
long multiply_add(long turns) {
  const Vector zero = {0}, a = zero + factor, b = zero + factor;
  Vector chains[CHAINS], total = zero;
  for (int c = 0; c < CHAINS; c++) chains[c] = zero + factor;
  for (long turn = 0; turn < turns; turn++)
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++) chains[c] = chains[c] * a + b;
  for (int c = 0; c < CHAINS; c++) total += chains[c];
  for (unsigned lane = 0; lane < BYTES / sizeof(REAL); lane++) sink = total[lane];
  return turns * CHAINS * (BYTES / sizeof(REAL));
}
