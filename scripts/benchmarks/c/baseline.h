/* The state of one of baseline.c's filters, and the arithmetic that its loops share. */
#include "peer.h"

enum { CONSTANT, INVERSE, EXPONENTIAL, COSINE };
enum { SQUARED, ABSOLUTE, HUBER, LOGCOSH, CORRENTROPY, FOURTH };
enum { FIXED, GNGD, GRADIENT };
enum { SGD, MOMENTUM, ADAM };
enum { TRAINED, CMA, MMA, DD };

typedef struct {
  long taps, hop, width, outputs, batch, order, classes; /* hop: the inputs, which lie interleaved */
  int normalised, bias, gaps, sign_data, relu, schedule, loss, tune, optimizer, blind;
  REAL mu, start, end, scale, eps, leak, threshold, proportionate, rho, forget, delta, drift;
} Settings;

/* Sample i's regressor is the `width` values from x + i * hop. The line holds `reach` samples before the
 * newest. */
typedef struct Filter Filter;
#define LOOP(name) void name(Filter *f, long n, vec x, vec d, vec y, vec e, vec w)

struct Filter {
  LOOP((*loop));
  Settings s;
  Line line;
  long members, results, reach, chunk, updates;
  REAL power; /* of the regressor */
  Sample *w;
  void *more; /* whatever else its loop keeps */
};

static inline Sample dot(long n, given a, given b) {
  Sample sum = 0;
  EACH(j, n) sum += a[j] * b[j];
  return sum;
}

static inline REAL energy(long n, given u) {
  if (n == 1) return POWER(u[0]);
  REAL sum = 0;
  EACH(j, n) sum += POWER(u[j]);
  return sum;
}

/* w += gain conj(u) */
static inline void add(long n, vec w, Sample gain, given u) {
  EACH(j, n) w[j] += gain * CONJ(u[j]);
}

/* What the power of u gains from the sample that enters it and the one that leaves. */
static inline REAL power_gained(const Sample *u, long width, long hop) {
  return energy(hop, u + width - hop) - energy(hop, u - hop);
}

static inline REAL step_at(const Settings *s, long k) {
  switch (s->schedule) {
  case INVERSE: return s->end + (s->start - s->end) / (1 + k / s->scale);
  case EXPONENTIAL: return s->end + (s->start - s->end) * exp(-k / s->scale);
  case COSINE:
    return s->end + (s->start - s->end) * (1 + cos((REAL)M_PI * (k % (long)s->scale) / s->scale)) / 2;
  default: return s->mu;
  }
}

/* Moves w along `sum`, which is a batch's downhill gradients added up, and clears that. k counts from 1. */
static inline void descend(const Settings *s, REAL mu, long k, long n, vec w, vec sum, vec mean, vec square) {
  const REAL keep = 1 - mu * s->leak, share = (REAL)1 / s->batch, b1 = 0.9, b2 = 0.999;
  if (s->optimizer == SGD)
    EACH(j, n) w[j] = keep * w[j] + mu * share * sum[j], sum[j] = 0;
  else if (s->optimizer == MOMENTUM)
    EACH(j, n) mean[j] = b1 * mean[j] + share * sum[j], w[j] = keep * w[j] + mu * mean[j], sum[j] = 0;
  else {
    const REAL step = mu / (1 - pow(b1, (REAL)fmin(k, 500))), grow = 1 / (1 - pow(b2, (REAL)fmin(k, 50000)));
    EACH(j, n) {
      const Sample g = share * sum[j];
      mean[j] = b1 * mean[j] + (1 - b1) * g, square[j] = b2 * square[j] + (1 - b2) * POWER(g);
      w[j] = keep * w[j] + step * mean[j] / (sqrt(grow * (REAL)square[j]) + (REAL)1e-8), sum[j] = 0;
    }
  }
}
