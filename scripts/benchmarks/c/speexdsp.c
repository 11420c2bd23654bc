/* speexdsp's echo canceller, with no preprocessor. */
#include <speex/speex_echo.h>

#include "frames.h"

#define UNIT 2048 /* a sample of 1, as int16 */

typedef struct {
  Frames frames;
  SpeexEchoState *state;
  spx_int16_t *far, *mic, *left;
} Canceller;

void *create(const char *spec) {
  const long n = number(spec, "frame");
  int rate = number(spec, "rate");
  Canceller *c = ZEROS(Canceller, 1);
  c->frames = frames_of(n), c->far = ZEROS(spx_int16_t, 3 * n), c->mic = c->far + n, c->left = c->mic + n;
  c->state = own(speex_echo_state_init(n, number(spec, "taps")), speex_echo_state_destroy);
  speex_echo_ctl(c->state, SPEEX_ECHO_SET_SAMPLING_RATE, &rate);
  return c;
}

static void run_frame(void *filter) {
  const Canceller *c = filter;
  const Frames f = c->frames;
  EACH(i, f.length) c->far[i] = UNIT * f.x[i], c->mic[i] = UNIT * f.d[i];
  speex_echo_cancellation(c->state, c->mic, c->far, c->left);
  EACH(i, f.length) f.e[i] = (REAL)c->left[i] / UNIT, f.y[i] = f.d[i] - f.e[i];
}
