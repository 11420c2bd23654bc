/* The loops that an engineer would write in C, left to the compiler at its most aggressive. They have no
 * guard and keep no statistics. Weights are oldest tap first. This file sets a filter up and feeds its loop.
 */
#include "baseline.h"

#include "least_squares.h"
#include "lms.h"
#ifndef COMPLEX
#include "network.h"
#include "regressors.h"
#endif

#define CHUNK 1024 /* samples that join the delay line at a time */

static int choice(const char *spec, const char *key, const char *const *words) {
  for (int index = 0; words[index]; index++)
    if (is(spec, key, words[index])) return index + 1;
  return 0;
}
#define CHOICE(key, ...) choice(spec, key, (const char *[]){__VA_ARGS__, NULL})

static Settings settings_of(const char *spec) {
#define GIVEN(key) .key = number(spec, #key)
  Settings s = {
      GIVEN(taps),
      GIVEN(outputs),
      GIVEN(batch),
      GIVEN(order),
      GIVEN(classes),
      GIVEN(bias),
      GIVEN(gaps),
      GIVEN(sign_data),
      GIVEN(mu),
      GIVEN(start),
      GIVEN(end),
      GIVEN(scale),
      GIVEN(eps),
      GIVEN(leak),
      GIVEN(threshold),
      GIVEN(proportionate),
      GIVEN(rho),
      GIVEN(forget),
      GIVEN(delta),
      GIVEN(drift),
      .hop = number(spec, "inputs"),
      .normalised = !is(spec, "algorithm", "lms"),
      .relu = is(spec, "activation", "relu"),
      .schedule = CHOICE("schedule", "inverse", "exponential", "cosine"),
      .loss = CHOICE("loss", "absolute", "huber", "logcosh", "correntropy", "fourth"),
      .tune = CHOICE("tune", "gngd", "gradient"),
      .optimizer = CHOICE("optimizer", "momentum", "adam"),
      .blind = CHOICE("algorithm", "cma", "mma", "dd"),
  };
  s.width = s.taps * s.hop;
  return s;
}

static void set_up(Filter *f, const char *spec) {
  if (is(spec, "algorithm", "rls") || is(spec, "algorithm", "kalman")) return set_up_rls(f);
  if (is(spec, "algorithm", "apa")) return set_up_apa(f);
  if (is(spec, "algorithm", "fxlms")) return set_up_fxlms(f, spec);
#ifndef COMPLEX
  if (is(spec, "algorithm", "mlp")) return set_up_network(f, spec);
  if (is(spec, "algorithm", "bayes")) return set_up_bayes(f);
  if (number(spec, "whiten")) return set_up_whitened(f);
  if (set_up_terms(f, spec)) return;
#endif
  set_up_lms(f);
}

/* A bank's samples come member by member, or with `across` as livetaps takes them: time first. */
void *create(const char *spec) {
  const long bank = fmax(1, number(spec, "bank")), across = number(spec, "across"),
             members = across ? 1 : bank;
  Filter *filters = ZEROS(Filter, members);
  EACH(member, members) {
    Filter *f = filters + member;
    f->s = settings_of(spec), f->members = members, f->reach = f->s.taps, f->results = f->s.outputs;
    across ? set_up_across(f, bank) : set_up(f, spec);
    f->chunk = fmax(1, fmin(number(spec, "block"), fmax(16, CHUNK / f->s.hop)));
    f->line = line_of(f->reach * f->s.hop, f->chunk * f->s.hop);
  }
  return filters;
}

void process(const Call *call) {
  Filter *filters = call->filter;
  Sample *x = call->x, *d = call->d, *y = call->y, *e = call->e;
  for (Filter *f = filters; f < filters + filters->members; f++)
    for (long left = call->n, n; left; left -= n) {
      const long hop = f->s.hop;
      n = left < f->chunk ? left : f->chunk;
      f->loop(f, n, append(&f->line, x, n * hop) + (f->reach - f->s.taps + 1) * hop, d, y, e, f->w);
      x += n * hop, d += n * f->s.outputs, y += n * f->results, e += n * f->results;
    }
}
