/* NLMS over regressors that have to be made from the taps. One input and one output. */

/* Each cosine of the taps is the real part of a phasor that slides with them. */
static LOOP(whitened) {
  const Settings s = f->s;
  const long taps = s.taps;
  vec re = f->more, im = re + taps, cosines = im + taps, sines = cosines + taps, powers = sines + taps;
  vec signs = powers + taps, z = signs + taps, v = z + taps;
  const REAL fade = (REAL)1 / (8 * taps + 128);
  EACH(i, n) {
    const REAL entering = x[i + taps - 1], leaving = x[i - 1];
    REAL out = 0, divisor = s.eps;
#pragma GCC ivdep
    EACH(k, taps) { /* turned by half its angle before z is read, and by half after */
      const REAL a = re[k] + entering - signs[k] * leaving, b = a * sines[k] + im[k] * cosines[k];
      z[k] = a * cosines[k] - im[k] * sines[k];
      re[k] = z[k] * cosines[k] - b * sines[k], im[k] = z[k] * sines[k] + b * cosines[k];
      powers[k] += fade * (z[k] * z[k] - powers[k]), v[k] = z[k] / powers[k];
      out += w[k] * z[k], divisor += v[k] * z[k];
    }
    y[i] = out, e[i] = d[i] - out;
    add(taps, w, s.mu * e[i] / divisor, v);
  }
}

static void set_up_whitened(Filter *f) {
  const long taps = f->s.taps;
  REAL *rows = f->more = ZEROS(REAL, 8 * taps);
  EACH(k, taps) {
    rows[2 * taps + k] = cos(M_PI * k / taps / 2), rows[3 * taps + k] = sin(M_PI * k / taps / 2);
    rows[4 * taps + k] = taps / 2.0, rows[5 * taps + k] = k % 2 ? -1 : 1;
  }
  f->w = ZEROS(REAL, taps), f->loop = whitened;
}

typedef struct {
  long polynomial, volterra, feedback, tones;
  double _Complex *phasors, *turns;
  REAL *terms;
  Line past;
} Terms;

/* Volterra's products go up to the third order. */
static LOOP(with_terms) {
  const Settings s = f->s;
  Terms *t = f->more;
  const long taps = s.taps, feedback = t->feedback;
  vec terms = t->terms;
  EACH(i, n) {
    const REAL *u = x + i, *past = t->past.values + t->past.end - feedback;
    long count = 0;
    for (long order = 2; order <= t->polynomial; order++, count += taps) {
      const REAL *lower = order == 2 ? u : terms + count - taps;
      EACH(j, taps) terms[count + j] = lower[j] * u[j];
    }
    if (t->volterra)
      EACH(a, taps)
        EACH(b, a + 1) terms[count++] = u[a] * u[b];
    if (t->volterra > 2)
      EACH(a, taps)
        EACH(pair, (a + 1) * (a + 2) / 2) terms[count++] = u[a] * terms[pair];
    EACH(k, t->tones) {
      terms[count++] = creal(t->phasors[k]), terms[count++] = cimag(t->phasors[k]);
      t->phasors[k] *= t->turns[k];
    }
    REAL *of_terms = w + taps, *of_past = of_terms + count;
    y[i] = dot(taps, w, u) + dot(count, of_terms, terms) + dot(feedback, of_past, past), e[i] = d[i] - y[i];
    const REAL gain = s.mu * e[i] / (s.eps + energy(taps, u) + energy(count, terms) + energy(feedback, past));
    add(taps, w, gain, u), add(count, of_terms, gain, terms), add(feedback, of_past, gain, past);
    if (feedback) append(&t->past, d + i, 1);
  }
}

/* Whether the spec has any. */
static int set_up_terms(Filter *f, const char *spec) {
  const long taps = f->s.taps, tones = number(spec, "tones") ? number(spec, "harmonics") : 0;
  Terms t = {number(spec, "polynomial"), number(spec, "volterra"), number(spec, "feedback"), tones};
  if (!(t.polynomial || t.volterra || t.feedback || t.tones)) return 0;
  const long most = taps * (1 + t.polynomial) + (t.volterra ? 2 * pow(taps, t.volterra) : 0) + 2 * tones;
  t.phasors = ZEROS(double _Complex, tones), t.turns = ZEROS(double _Complex, tones);
  EACH(k, tones)
    t.phasors[k] = 1, t.turns[k] = exp(2 * M_PI * I * (k + 1) * number(spec, "tones") / number(spec, "rate"));
  t.terms = ZEROS(REAL, most), t.past = line_of(t.feedback, 1024);
  f->w = ZEROS(REAL, most + t.feedback), f->more = memcpy(ZEROS(Terms, 1), &t, sizeof t),
  f->loop = with_terms;
  return 1;
}
