/* The textbook's partitioned frequency-domain filter, with every gradient constrained, on FFTW. */
#include "frames.h"

#include <fftw3.h> /* after complex.h, so that it takes C's complex type */

#define FFTW(name) _Generic((REAL)0, float: fftwf_##name, double: fftw_##name)
typedef REAL _Complex Bin;

typedef struct {
  Frames frames;
  long partitions, row, newest;
  REAL mu, *time, *before, *powers;
  Bin *bins, *errors, *inputs, *weights;
  void *forward, *backward; /* between time and bins */
} Fdaf;

void *create(const char *spec) {
  const long n = number(spec, "batch");
  Fdaf *f = ZEROS(Fdaf, 1);
  f->frames = frames_of(n), f->mu = number(spec, "mu"), f->row = n + 8;
  f->partitions = ceil(number(spec, "taps") / n);
  f->time = ZEROS(REAL, 2 * n), f->before = ZEROS(REAL, n), f->powers = ZEROS(REAL, f->row);
  f->bins = ZEROS(Bin, f->row), f->errors = ZEROS(Bin, f->row);
  f->inputs = ZEROS(Bin, f->partitions * f->row), f->weights = ZEROS(Bin, f->partitions * f->row);
  EACH(k, n + 1) f->powers[k] = 2 * n;
  f->forward = own(FFTW(plan_dft_r2c_1d)(2 * n, f->time, f->bins, FFTW_MEASURE), FFTW(destroy_plan));
  f->backward = own(FFTW(plan_dft_c2r_1d)(2 * n, f->bins, f->time, FFTW_MEASURE), FFTW(destroy_plan));
  return f;
}

static void run_frame(void *filter) {
  Fdaf *f = filter;
  const Frames frames = f->frames;
  const long n = frames.length, bytes = n * sizeof(REAL);
  const REAL scale = (REAL)0.5 / n, step = scale * f->mu / f->partitions;
  Bin *restrict bins = f->bins, *restrict errors = f->errors;
#define INPUT(p) (f->inputs + (f->newest + (p)) % f->partitions * f->row)
  memcpy(f->time, f->before, bytes), memcpy(f->time + n, frames.x, bytes), memcpy(f->before, frames.x, bytes);
  FFTW(execute)(f->forward);
  f->newest += f->partitions - 1;
  memcpy(INPUT(0), bins, (n + 1) * sizeof(Bin));
  EACH(k, n + 1) f->powers[k] += (REAL)0.1 * (creal(bins[k] * conj(bins[k])) - f->powers[k]), bins[k] = 0;
  EACH(p, f->partitions) {
    const Bin *input = INPUT(p), *weights = f->weights + p * f->row;
    EACH(k, n + 1) bins[k] += weights[k] * input[k];
  }
  FFTW(execute)(f->backward);
  EACH(i, n) frames.y[i] = scale * f->time[n + i], frames.e[i] = frames.d[i] - frames.y[i];
  memset(f->time, 0, bytes), memcpy(f->time + n, frames.e, bytes);
  FFTW(execute)(f->forward);
  EACH(k, n + 1) errors[k] = bins[k] * (step / f->powers[k]);
  EACH(p, f->partitions) {
    Bin *input = INPUT(p), *weights = f->weights + p * f->row;
    EACH(k, n + 1) bins[k] = errors[k] * conj(input[k]);
    FFTW(execute)(f->backward), memset(f->time + n, 0, bytes), FFTW(execute)(f->forward);
    EACH(k, n + 1) weights[k] += bins[k];
  }
}
