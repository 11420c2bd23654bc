/* LMS and its relatives. */

/* With no option at all. */
static LOOP(plain_nlms) {
  const long taps = f->s.taps;
  const REAL mu = f->s.mu, eps = f->s.eps;
  REAL power = f->power;
  EACH(i, n) {
    const Sample *u = x + i;
    power += POWER(u[taps - 1]) - POWER(u[-1]);
    y[i] = dot(taps, w, u), e[i] = d[i] - y[i];
    add(taps, w, e[i] * (mu / (eps + power)), u);
  }
  f->power = power;
}

static LOOP(plain_lms) {
  const long width = f->s.width, hop = f->s.hop;
  const REAL mu = f->s.mu;
  EACH(i, n) {
    y[i] = dot(width, w, x + i * hop), e[i] = d[i] - y[i];
    add(width, w, mu * e[i], x + i * hop);
  }
}

/* ψ(e). Without a threshold, c follows the mean size of e. */
static inline Sample influence(const Settings *s, Sample e, REAL *level) {
  if (s->loss == SQUARED) return e;
  const REAL size = fabs(e) + (REAL)1e-30, c = s->threshold ? s->threshold : (REAL)1.5 * *level;
  if (!s->threshold) *level += (fmin(size, 2 * c) - *level) / 64;
  switch (s->loss) {
  case ABSOLUTE: return e * (c / size);
  case HUBER: return e * fmin((REAL)1, c / size);
  case LOGCOSH: return e * (c * tanh(size / c) / size);
  case CORRENTROPY: return e * exp(-size * size / (2 * c * c));
  default: return e * (size * size / (c * c));
  }
}

/* What an equaliser aims y at, for 16-QAM of power 1. */
static inline Sample blind_target(int blind, Sample y) {
#ifdef COMPLEX
  const REAL re = creal(y), im = cimag(y), unit = sqrt(0.1), dispersion = 1.32, of_an_axis = 0.82;
#define PULLED(z, radius) ((z) * fmax(2 - POWER(z) / (radius), (REAL)0))
#define SLICED(a) (copysign(fabs(a) > 2 * unit ? 3 * unit : unit, a))
  if (blind == MMA) return PULLED(re, of_an_axis) + I * PULLED(im, of_an_axis);
  return blind == CMA ? PULLED(y, dispersion) : SLICED(re) + I * SLICED(im);
#else
  return y;
#endif
}

/* For the options that leave the update a multiple of u. Each output has its offset after its weights. */
static LOOP(lms) {
  const Settings s = f->s;
  const long row = (s.width | 7) + 1;
  REAL power = f->power, *levels = f->more;
  long k = f->updates;
  EACH(i, n) {
    const Sample *u = x + i * s.hop;
    if (s.normalised) power = s.taps == 1 ? energy(s.width, u) : power + power_gained(u, s.width, s.hop);
    const int skipped = s.gaps && is_missing(d + i * s.outputs);
    const REAL mu = step_at(&s, k), keep = 1 - mu * s.leak;
    const REAL step = s.normalised ? mu / (s.eps + s.bias + power) : mu;
    k += !skipped;
    EACH(output, s.outputs) {
      Sample *own = w + output * row, out = dot(s.width, own, u);
      const long at = i * s.outputs + output;
      if (s.bias) out += own[s.width];
      y[at] = out, e[at] = (s.blind ? blind_target(s.blind, out) : d[at]) - out;
      if (skipped) continue;
      const Sample gain = step * influence(&s, e[at], levels + output);
      if (s.leak)
        EACH(j, s.width) own[j] = keep * own[j] + gain * CONJ(u[j]);
      else
        add(s.width, own, gain, u);
      if (s.bias) own[s.width] = keep * own[s.width] + gain;
    }
  }
  f->power = power, f->updates = k;
}

typedef struct {
  Sample *v, *mean, *square, e_before;
  REAL level, eps, share, divisor_before;
  long gathered;
} Steering;

/* For the options that change the update's direction, tune its size or gather a batch. One output. */
static LOOP(steered) {
  const Settings s = f->s;
  Steering t = *(Steering *)f->more;
  vec v = t.v;
  REAL power = f->power;
  EACH(i, n) {
    const Sample *u = x + i * s.hop;
    power += power_gained(u, s.width, s.hop);
    y[i] = dot(s.width, w, u), e[i] = d[i] - y[i];
    const Sample psi = influence(&s, e[i], &t.level);
    const REAL divisor = s.normalised ? t.eps + power : 1;
    if (s.sign_data) {
      REAL sum = 0;
      if (s.normalised)
        EACH(j, s.width) sum += fabs(u[j]);
      const Sample gain = s.mu * psi / (s.normalised ? s.eps + sum : 1);
      EACH(j, s.width) w[j] += gain * copysign((REAL)1, (REAL)u[j]);
    } else if (s.proportionate) {
      REAL size = 0, weighted = 0;
      EACH(j, s.width) size += fabs(w[j]), weighted += fabs(w[j]) * POWER(u[j]);
      const REAL even = size ? 1 - s.proportionate : 1, by_size = size ? s.proportionate * s.width / size : 0;
      const Sample gain = s.mu * psi / (s.eps + even * power + by_size * weighted);
      EACH(j, s.width) w[j] += gain * (even + by_size * fabs(w[j])) * CONJ(u[j]);
    } else if (s.tune == GNGD) {
      const REAL pull = CONJ(e[i]) * t.e_before * dot(s.width, u, u - s.hop);
      t.eps -= s.rho * s.mu * pull / (t.divisor_before * t.divisor_before);
      t.e_before = e[i], t.divisor_before = t.eps + power;
      add(s.width, w, s.mu * psi / t.divisor_before, u);
    } else if (s.tune == GRADIENT) { /* v is how w depends on the step */
      const Sample slope = dot(s.width, v, u);
      const REAL factor = (REAL)(CONJ(psi) * slope) > 0 ? 1 + s.rho : 1 / (1 + s.rho);
      t.share = fmin(fmax(t.share * factor, (REAL)0.001), (REAL)1);
      const REAL step = s.mu * t.share / divisor;
      add(s.width, w, step * psi, u), add(s.width, v, step * (psi - slope), u);
    } else {
      add(s.width, v, psi / divisor, u);
      if (++t.gathered == s.batch)
        descend(&s, s.mu, ++f->updates, s.width, w, v, t.mean, t.square), t.gathered = 0;
    }
  }
  f->power = power, *(Steering *)f->more = t;
}

static void set_up_lms(Filter *f) {
  const Settings s = f->s;
  f->w = ZEROS(Sample, (s.width + 8) * s.outputs);
  if (s.sign_data || s.proportionate || s.tune || s.batch > 1 || s.optimizer) {
    Steering *t = f->more = ZEROS(Steering, 1);
    t->v = ZEROS(Sample, s.width), t->mean = ZEROS(Sample, s.width), t->square = ZEROS(Sample, s.width);
    t->level = t->share = t->divisor_before = 1, t->eps = s.eps;
    f->s.rho = s.rho ? s.rho : s.tune == GNGD ? 0.1 : 0.2 / sqrt(s.width + 16);
    f->loop = steered;
    return;
  }
  REAL *levels = f->more = ZEROS(REAL, s.outputs);
  EACH(output, s.outputs) levels[output] = 1;
  if (s.blind) f->w[s.width / 2] = 1;
  const int plain = s.outputs == 1 && !(s.bias || s.leak || s.schedule || s.loss || s.gaps || s.blind);
  f->loop = plain && !s.normalised ? plain_lms : plain && s.hop == 1 ? plain_nlms : lms;
}

/* A bank of plain NLMS, with the members in the innermost loop so that they fill the vectors. */
static LOOP(across) {
  const long bank = f->s.hop, taps = f->s.taps;
  const REAL mu = f->s.mu, eps = f->s.eps;
  vec power = f->more, gain = power + bank;
  for (; n--; x += bank, d += bank, y += bank, e += bank) {
    EACH(b, bank) y[b] = 0, power[b] += POWER(x[(taps - 1) * bank + b]) - POWER(x[b - bank]);
    EACH(j, taps)
      EACH(b, bank) y[b] += w[j * bank + b] * x[j * bank + b];
    EACH(b, bank) e[b] = d[b] - y[b], gain[b] = e[b] * (mu / (eps + (REAL)power[b]));
    EACH(j, taps)
      EACH(b, bank) w[j * bank + b] += gain[b] * CONJ(x[j * bank + b]);
  }
}

static void set_up_across(Filter *f, long bank) {
  f->s.hop = f->s.outputs = f->results = bank;
  f->w = ZEROS(Sample, f->s.taps * bank), f->more = ZEROS(Sample, 2 * bank), f->loop = across;
}

typedef struct {
  Sample *reversed;
  long length;
  Line drives, filtered;
} Path;

/* One input, and a simulated path from the loudspeaker. */
static LOOP(fxlms) {
  const Settings s = f->s;
  Path *p = f->more;
  EACH(i, n) {
    const Sample drive = dot(s.taps, w, x + i),
                 heard = dot(p->length, p->reversed, x + i + s.taps - p->length);
    const Sample *u = append(&p->filtered, &heard, 1) + 1;
    y[i] = dot(p->length, p->reversed, append(&p->drives, &drive, 1)), e[i] = d[i] - y[i];
    f->power += power_gained(u, s.taps, 1);
    add(s.taps, w, e[i] * (s.mu / (s.eps + f->power)), u);
  }
}

static void set_up_fxlms(Filter *f, const char *spec) {
  Path *p = f->more = ZEROS(Path, 1);
  double *path = ZEROS(double, strlen(spec));
  p->length = numbers(spec, "secondary", path), p->reversed = ZEROS(Sample, p->length);
  EACH(j, p->length) p->reversed[j] = path[p->length - 1 - j];
  p->drives = line_of(p->length - 1, 1024), p->filtered = line_of(f->s.taps, 1024);
  f->w = ZEROS(Sample, f->s.taps), f->reach = fmax(f->s.taps, p->length), f->loop = fxlms;
}
