/* FANN's incremental backpropagation, with tanh in the hidden layers and a linear output. */
#include "peer.h"

#ifdef SINGLE
#include <floatfann.h>
#else
#include <doublefann.h>
#endif

typedef struct {
  struct fann *net;
  long hop, outputs;
  Line line;
} Network;

void *create(const char *spec) {
  Network *f = ZEROS(Network, 1);
  double hidden[16];
  const long depth = numbers(spec, "hidden", hidden);
  f->hop = number(spec, "inputs"), f->outputs = number(spec, "outputs");
  unsigned widths[18] = {number(spec, "taps") * f->hop};
  EACH(l, depth) widths[l + 1] = hidden[l];
  widths[depth + 1] = f->outputs;
  f->line = line_of(widths[0] - f->hop, 64 * f->hop);
  f->net = own(fann_create_standard_array(depth + 2, widths), fann_destroy);
  fann_set_activation_function_hidden(f->net, FANN_SIGMOID_SYMMETRIC);
  fann_set_activation_function_output(f->net, FANN_LINEAR);
  fann_set_activation_steepness_hidden(f->net, 1), fann_set_activation_steepness_output(f->net, 1);
  fann_set_train_error_function(f->net, FANN_ERRORFUNC_LINEAR);
  fann_set_learning_rate(f->net, number(spec, "mu"));
  return f;
}

void process(const Call *call) {
  Network *f = call->filter;
  EACH(i, call->n) {
    const long at = i * f->outputs;
    fann_train(f->net, append(&f->line, call->x + i * f->hop, f->hop), call->d + at);
    EACH(b, f->outputs)
      call->y[at + b] = f->net->output[b], call->e[at + b] = call->d[at + b] - f->net->output[b];
  }
}
