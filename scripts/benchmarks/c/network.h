/* Backpropagation. A layer's weights are a row for each of its inputs, and then a row of biases. */

#define MOST_LAYERS 16

typedef struct {
  long depth, size, gathered, widths[MOST_LAYERS], starts[MOST_LAYERS];
  REAL *outputs[MOST_LAYERS], *deltas[MOST_LAYERS], *sum, *mean, *square;
} Network;

static inline void forward(long inputs, long units, given u, given w, vec a) {
  if (units == 1) {
    a[0] = dot(inputs, w, u) + w[inputs];
    return;
  }
  EACH(b, units) a[b] = w[inputs * units + b];
  EACH(j, inputs)
    EACH(b, units) a[b] += u[j] * w[j * units + b];
}

static inline void add_outer(long inputs, long units, given u, given delta, vec w) {
  if (units == 1)
    add(inputs, w, delta[0], u);
  else
    EACH(j, inputs)
      EACH(b, units) w[j * units + b] += u[j] * delta[b];
  EACH(b, units) w[inputs * units + b] += delta[b];
}

/* One tanh layer and one linear output, with no option. */
static LOOP(plain_network) {
  const Network *net = f->more;
  const long width = f->s.width, hop = f->s.hop, units = net->widths[1];
  const REAL mu = f->s.mu;
  vec h = net->outputs[1], out = w + net->starts[1];
  EACH(i, n) {
    forward(width, units, x + i * hop, w, h);
    EACH(b, units) h[b] = tanh(h[b]);
    y[i] = out[units] + dot(units, out, h), e[i] = d[i] - y[i];
    const REAL gain = mu * e[i];
    EACH(b, units) {
      const REAL delta = gain * out[b] * (1 - h[b] * h[b]);
      out[b] += gain * h[b], h[b] = delta;
    }
    out[units] += gain;
    add_outer(width, units, x + i * hop, h, w);
  }
}

static LOOP(network) {
  const Settings s = f->s;
  Network *net = f->more;
  const long depth = net->depth, *widths = net->widths, results = widths[depth];
  const int at_once = s.batch == 1 && !s.optimizer && !s.leak; /* else gradients gather in `sum` */
  for (; n--; x += s.hop, d += s.outputs, y += results, e += results) {
    net->outputs[0] = x, net->outputs[depth] = y;
    EACH(l, depth) {
      REAL *a = net->outputs[l + 1];
      const long units = l < depth - 1 ? widths[l + 1] : 0;
      forward(widths[l], widths[l + 1], net->outputs[l], w + net->starts[l], a);
      if (s.relu)
        EACH(b, units) a[b] = fmax(a[b], (REAL)0);
      else
        EACH(b, units) a[b] = tanh(a[b]);
    }
    if (s.classes)
      softmax(results, *d, y, e);
    else
      EACH(b, results) e[b] = d[b] - y[b];
    if (s.gaps && is_missing(d)) continue;
    const REAL mu = step_at(&s, f->updates);
    EACH(b, results) net->deltas[depth][b] = at_once ? mu * e[b] : e[b];
    for (long l = depth - 1; l >= 0; l--) {
      const long inputs = widths[l], units = widths[l + 1];
      vec o = net->outputs[l], below = net->deltas[l], delta = net->deltas[l + 1];
      const REAL *layer = w + net->starts[l];
      if (l) {
        if (units == 1)
          EACH(j, inputs) below[j] = layer[j] * delta[0];
        else
          EACH(j, inputs) below[j] = dot(units, layer + j * units, delta);
        EACH(j, inputs) below[j] *= s.relu ? o[j] > 0 : 1 - o[j] * o[j];
      }
      add_outer(inputs, units, o, delta, (at_once ? w : net->sum) + net->starts[l]);
    }
    if (++net->gathered < s.batch) continue;
    net->gathered = 0, f->updates++;
    if (!at_once) descend(&s, mu, f->updates, net->size, w, net->sum, net->mean, net->square);
  }
}

static void set_up_network(Filter *f, const char *spec) {
  const Settings s = f->s;
  Network *net = f->more = ZEROS(Network, 1);
  double hidden[MOST_LAYERS];
  net->depth = numbers(spec, "hidden", hidden) + 1;
  net->widths[0] = s.width, f->results = s.classes ? s.classes : s.outputs;
  EACH(l, net->depth) {
    const long units = net->widths[l + 1] = l < net->depth - 1 ? hidden[l] : f->results;
    net->outputs[l + 1] = ZEROS(REAL, units), net->deltas[l + 1] = ZEROS(REAL, units);
    net->starts[l] = net->size, net->size += (net->widths[l] + 1) * units;
  }
  f->w = ZEROS(REAL, net->size);
  net->sum = ZEROS(REAL, net->size), net->mean = ZEROS(REAL, net->size), net->square = ZEROS(REAL, net->size);
  EACH(l, net->depth)
    EACH(j, net->widths[l] * net->widths[l + 1])
      f->w[net->starts[l] + j] = (2 * drand48() - 1) / sqrt(net->widths[l]);
  const int options = s.relu || s.batch > 1 || s.optimizer || s.leak || s.schedule || s.gaps;
  f->loop = net->depth == 2 && f->results == 1 && !options ? plain_network : network;
}
