/* liquid-dsp's normalised LMS and RLS equalisers, which are in single precision. */
#include "peer.h"

#include <liquid/liquid.h> /* after complex.h, so that it takes C's complex type */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* version 1.5 marks the wrong function */

#ifdef COMPLEX
#define OF(family, verb) family##_cccf_##verb
#else
#define OF(family, verb) family##_rrrf_##verb
#endif

typedef struct {
  void *lms, *rls;
} Equaliser;

void *create(const char *spec) {
  const long taps = number(spec, "taps");
  Equaliser *q = ZEROS(Equaliser, 1);
  if (is(spec, "algorithm", "rls")) {
    q->rls = own(OF(eqrls, create)(ZEROS(Sample, taps), taps), OF(eqrls, destroy));
    OF(eqrls, set_bw)(q->rls, number(spec, "forget"));
  } else {
    q->lms = own(OF(eqlms, create)(ZEROS(Sample, taps), taps), OF(eqlms, destroy));
    OF(eqlms, set_bw)(q->lms, number(spec, "mu"));
  }
  return q;
}

void process(const Call *call) {
  const Equaliser *q = call->filter;
  Sample *x = call->x, *d = call->d, *y = call->y, *e = call->e;
#define RUN(family, state)                                                                                 \
  EACH(i, call->n) {                                                                                       \
    OF(family, push)(state, x[i]), OF(family, execute)(state, y + i), OF(family, step)(state, d[i], y[i]); \
    e[i] = d[i] - y[i];                                                                                    \
  }
  if (q->lms) RUN(eqlms, q->lms)
  if (q->rls) RUN(eqrls, q->rls)
}
