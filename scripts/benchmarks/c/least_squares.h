/* The rules that keep a matrix. */

/* Takes u into the inverse p, given k = p conj(u) / √norm. */
static inline void downdate(long size, vec p, given k, REAL grow) {
  EACH(a, size)
    EACH(b, size) p[a * size + b] = (p[a * size + b] - k[a] * CONJ(k[b])) * grow;
}

/* The two halves may round differently, and forgetting magnifies that until p is of no use. */
static void make_hermitian(long size, vec p) {
  EACH(a, size) {
    EACH(b, a) p[a * size + b] = CONJ(p[b * size + a]);
    p[a * size + a] = (REAL)p[a * size + a];
  }
}

#ifndef COMPLEX
/* With no option at all. */
static LOOP(plain_rls) {
  const long size = f->s.width, hop = f->s.hop;
  const REAL forget = f->s.forget, grow = 1 / forget;
  vec p = f->more, k = p + size * size;
  EACH(i, n) {
    given u = x + i * hop;
    REAL out = 0, norm = forget;
    EACH(a, size) k[a] = dot(size, p + a * size, u), norm += k[a] * u[a], out += w[a] * u[a];
    y[i] = out, e[i] = d[i] - out;
    const REAL root = 1 / sqrt(norm);
    EACH(a, size) k[a] *= root, w[a] += k[a] * root * e[i];
    downdate(size, p, k, grow);
    if (++f->updates % 1024 == 0) make_hermitian(size, p);
  }
}
#endif

/* RLS, or with drift the Kalman filter. */
static LOOP(rls) {
  const Settings s = f->s;
  const long size = s.width + s.bias;
  vec p = f->more, k = p + size * size, v = k + size;
  EACH(i, n) {
    const Sample *u = x + i * s.hop;
    EACH(a, s.width) v[a] = CONJ(u[a]);
    EACH(output, s.outputs) {
      const long at = i * s.outputs + output;
      y[at] = dot(s.width, w + output * size, u) + (s.bias ? w[output * size + s.width] : 0);
      e[at] = d[at] - y[at];
    }
    if (s.gaps && is_missing(d + i * s.outputs)) continue;
    REAL norm = s.forget;
    EACH(a, size) k[a] = dot(size, p + a * size, v), norm += (REAL)(k[a] * CONJ(v[a]));
    const REAL root = 1 / sqrt(norm);
    EACH(a, size) k[a] *= root;
    EACH(output, s.outputs)
      EACH(a, size) w[output * size + a] += k[a] * (root * e[i * s.outputs + output]);
    downdate(size, p, k, 1 / s.forget);
    if (s.drift)
      EACH(a, size) p[a * size + a] += s.drift;
    if (++f->updates % 1024 == 0) make_hermitian(size, p);
  }
}

static void set_up_rls(Filter *f) {
  const long size = f->s.width + f->s.bias;
  Sample *p = f->more = ZEROS(Sample, size * (size + 2));
  EACH(a, size) p[a * size + a] = 1 / f->s.delta;
  p[size * (size + 2) - 1] = 1; /* the constant that ends the regressor, with a bias */
  f->w = ZEROS(Sample, size * f->s.outputs), f->loop = rls;
#ifndef COMPLEX
  if (f->s.outputs == 1 && !(f->s.bias || f->s.gaps || f->s.drift)) f->loop = plain_rls;
#endif
}

/* Affine projection. The Gram matrix slides along, and the older errors follow from the last update. */
static LOOP(apa) {
  const Settings s = f->s;
  const long order = s.order;
  vec gram = f->more, low = gram + order * order, errors = low + order * order, g = errors + order;
  vec inverses = g + order;
  EACH(i, n) {
    const Sample *u = x + i * s.hop;
    for (long a = order - 1; a > 0; a--) { /* the lower triangle; row a is the regressor a samples ago */
      errors[a] = errors[a - 1];
      for (long b = a; b > 0; b--) gram[a * order + b] = gram[(a - 1) * order + b - 1];
    }
    EACH(a, order)
      EACH(c, s.hop) {
        const long in = s.width - s.hop + c, out = c - s.hop;
        gram[a * order] += u[in - a * s.hop] * CONJ(u[in]) - u[out - a * s.hop] * CONJ(u[out]);
      }
    y[i] = dot(s.width, w, u), errors[0] = e[i] = d[i] - y[i];
    EACH(a, order) { /* Cholesky's factor, and the forward substitution */
      Sample *row = low + a * order, rest = s.mu * errors[a];
      REAL pivot = (REAL)gram[a * order + a] + s.eps;
      EACH(b, a) {
        Sample sum = gram[a * order + b];
        EACH(c, b) sum -= row[c] * CONJ(low[b * order + c]);
        row[b] = sum * (REAL)inverses[b], pivot -= POWER(row[b]), rest -= row[b] * g[b];
      }
      inverses[a] = 1 / sqrt(pivot), g[a] = rest * (REAL)inverses[a];
    }
    for (long a = order - 1; a >= 0; a--) {
      g[a] *= (REAL)inverses[a];
      EACH(b, a) g[b] -= CONJ(low[a * order + b]) * g[a];
    }
    EACH(a, order) add(s.width, w, g[a], u - a * s.hop), errors[a] = (1 - s.mu) * errors[a] + s.eps * g[a];
  }
}

static void set_up_apa(Filter *f) {
  f->w = ZEROS(Sample, f->s.width), f->more = ZEROS(Sample, f->s.order * (2 * f->s.order + 3));
  f->reach += f->s.order, f->loop = apa;
}

#ifndef COMPLEX
/* y = each class's share of exp(y), and e = what the true class lacks. */
static inline void softmax(long classes, long label, vec y, vec e) {
  REAL most = y[0], total = 0;
  EACH(c, classes) most = fmax(most, y[c]);
  EACH(c, classes) total += y[c] = exp(fmax(y[c] - most, (REAL)-60));
  EACH(c, classes) y[c] /= total, e[c] = (c == label) - y[c];
}

typedef struct {
  REAL *mean, *inverse, *k, count, distance, log_scatter, constant; /* the inverse is the scatter matrix's */
} Gaussian;

/* The quadratic discriminant, with Sherman and Morrison's update. */
static LOOP(bayes) {
  const long size = f->s.width, classes = f->s.classes;
  Gaussian *all = f->more;
  for (; n--; x += f->s.hop, d++, y += classes, e += classes) {
    EACH(c, classes) {
      Gaussian *g = all + c;
      EACH(a, size) w[a] = x[a] - g->mean[a];
      EACH(a, size) g->k[a] = dot(size, g->inverse + a * size, w);
      g->distance = dot(size, g->k, w), y[c] = g->constant - g->count * g->distance / 2;
    }
    softmax(classes, *d, y, e);
    Gaussian *g = all + (long)*d;
    const REAL share = 1 / ++g->count, norm = 1 + (1 - share) * g->distance, root = sqrt((1 - share) / norm);
    EACH(a, size) g->mean[a] += share * (x[a] - g->mean[a]), g->k[a] *= root;
    downdate(size, g->inverse, g->k, 1);
    g->log_scatter += log(norm), g->constant = ((size + 2) * log(g->count) - g->log_scatter) / 2;
  }
}

static void set_up_bayes(Filter *f) {
  const long size = f->s.width;
  Gaussian *all = f->more = ZEROS(Gaussian, f->s.classes);
  EACH(c, f->s.classes) {
    all[c] = (Gaussian){ZEROS(REAL, size), ZEROS(REAL, size * size), ZEROS(REAL, size)};
    EACH(a, size) all[c].inverse[a * size + a] = 1;
  }
  f->w = ZEROS(REAL, size), f->results = f->s.classes, f->loop = bayes;
}
#endif
