/* What every peer in C provides, and what they share. native.py builds each with REAL as float or double,
 * and with COMPLEX defined for complex samples. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

#ifdef COMPLEX
typedef REAL _Complex Sample;
#define CONJ(z) conj(z)
#define POWER(z) (creal(z) * creal(z) + cimag(z) * cimag(z))
#else
typedef REAL Sample;
#define CONJ(z) (z)
#define POWER(z) ((z) * (z))
#endif
typedef Sample *restrict vec;
typedef const Sample *restrict given;
#define EACH(index, count) for (long index = 0; index < (count); index++)

typedef struct {
  void *filter;
  long n;
  Sample *x, *d, *y, *e;
} Call;

/* A spec is text such as " algorithm=nlms taps=32 hidden=8,4 ". */
void *create(const char *spec);
void process(const Call *call);

static const char *text_of(const char *spec, const char *key) {
  char pattern[64];
  const int length = snprintf(pattern, sizeof pattern, " %s=", key);
  const char *found = strstr(spec, pattern);
  return found ? found + length : "";
}

static double number(const char *spec, const char *key) { return atof(text_of(spec, key)); }

static int is(const char *spec, const char *key, const char *word) {
  return !strncmp(text_of(spec, key), word, strlen(word));
}

static long numbers(const char *spec, const char *key, double *values) {
  long count = 0;
  for (char *at = (char *)text_of(spec, key), *end;; at = end + 1) {
    values[count] = strtod(at, &end);
    count += end != at;
    if (*end != ',') return count;
  }
}

/* `create` lists what it allocates. `take_owned` hands that list over, and `release` frees it. */
typedef void (*Destroy)(void *);
static struct Owned {
  void *thing;
  Destroy destroy;
  struct Owned *next;
} *owned;

static void *own(void *thing, void *destroy) {
  struct Owned *entry = malloc(sizeof *entry);
  *entry = (struct Owned){thing, (Destroy)destroy, owned};
  owned = entry;
  return thing;
}

struct Owned *take_owned(void) {
  struct Owned *list = owned;
  owned = NULL;
  return list;
}

void release(struct Owned *list) {
  for (struct Owned *entry; (entry = list); free(entry)) entry->destroy(entry->thing), list = entry->next;
}

static void *cleared(size_t bytes) {
  return own(memset(aligned_alloc(64, (bytes | 63) + 1), 0, bytes), free);
}
#define ZEROS(type, count) ((type *)cleared((count) * sizeof(type)))

/* A delay line, oldest sample first. It moves its history back to its start only when it is full. */
typedef struct {
  Sample *values;
  long history, end, size;
} Line;

static Line line_of(long history, long most_appended) {
  const long size = 2 * history + most_appended;
  return (Line){ZEROS(Sample, size), history, history, size};
}

/* Gives the start of the history before x. */
static inline Sample *append(Line *line, const Sample *x, long count) {
  if (line->end + count > line->size) {
    memmove(line->values, line->values + line->end - line->history, line->history * sizeof(Sample));
    line->end = line->history;
  }
  memcpy(line->values + line->end, x, count * sizeof(Sample));
  line->end += count;
  return line->values + line->end - count - line->history;
}

/* By its bits, since -ffast-math deletes isnan. */
static inline int is_missing(const Sample *d) {
  uint32_t high;
  memcpy(&high, (const char *)d + sizeof(REAL) - sizeof high, sizeof high);
  const uint32_t exponent = sizeof(REAL) == 4 ? 0x7f800000 : 0x7ff00000;
  return (high & exponent) == exponent;
}
