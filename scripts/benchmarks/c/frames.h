/* For peers that work in whole frames. They answer a frame late, so as to take blocks of any length. */
#include "peer.h"

typedef struct {
  long length, filled;
  REAL *x, *d, *y, *e;
} Frames; /* the first member of such a filter */

static void run_frame(void *filter);

static Frames frames_of(long n) {
  return (Frames){n, 0, ZEROS(REAL, n), ZEROS(REAL, n), ZEROS(REAL, n), ZEROS(REAL, n)};
}

void process(const Call *call) {
  Frames *f = call->filter;
  for (long at = 0, n; at < call->n; at += n) {
    n = fmin(call->n - at, f->length - f->filled);
    const size_t bytes = n * sizeof(REAL);
    memcpy(f->x + f->filled, call->x + at, bytes), memcpy(f->d + f->filled, call->d + at, bytes);
    memcpy(call->y + at, f->y + f->filled, bytes), memcpy(call->e + at, f->e + f->filled, bytes);
    if ((f->filled += n) == f->length) run_frame(f), f->filled = 0;
  }
}
