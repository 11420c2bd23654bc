/* Learns the plant d[n] = 3 x[n] - x[n-1] in a livetaps service, and prints its two weights.
 *
 *     cc identify.c -o identify -lzmq -lmsgpackc
 *     ./identify [ENDPOINT]
 */
#include <msgpack.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "samples go as little-endian bytes: swap them on this processor"
#endif

enum { BLOCK = 100, BLOCKS = 10, TRIES = 3, TIMEOUT_MS = 20000 }; /* a first open waits for the compiler */

static const char *endpoint;
static void *context, *service;
static msgpack_sbuffer request;
static msgpack_packer packer;
static zmq_msg_t frame; /* the latest reply's bytes, into which `reply` points */
static msgpack_unpacked reply;

static void require(int ok, const char *problem) {
    if (ok) return;
    fprintf(stderr, "%s: %s\n", endpoint, problem);
    exit(EXIT_FAILURE);
}

static void packed(int status) { require(status == 0, "out of memory"); }
static void text(const char *value) { packed(msgpack_pack_str_with_body(&packer, value, strlen(value))); }
static void pack_text(const char *key, const char *value) { text(key), text(value); }
static void pack_map(const char *key, size_t keys) { text(key), packed(msgpack_pack_map(&packer, keys)); }
static void pack_count(const char *key, uint64_t n) { text(key), packed(msgpack_pack_uint64(&packer, n)); }
static void pack_samples(const char *key, const double *values) {
    text(key), packed(msgpack_pack_bin_with_body(&packer, values, BLOCK * sizeof *values));
}

/* Starts a request that will have this many further keys. */
static void begin(const char *op, size_t keys) {
    msgpack_sbuffer_clear(&request);
    packed(msgpack_pack_map(&packer, 2 + keys));
    pack_text("op", op);
    pack_text("stream", "example-c");
}

static msgpack_object_union field(const char *key, msgpack_object_type type) {
    for (uint32_t i = 0; i < reply.data.via.map.size; i++) {
        msgpack_object_kv pair = reply.data.via.map.ptr[i];
        if (pair.key.type == MSGPACK_OBJECT_STR && pair.key.via.str.size == strlen(key) &&
            memcmp(pair.key.via.str.ptr, key, strlen(key)) == 0 && pair.val.type == type)
            return pair.val.via;
    }
    fprintf(stderr, "%s: the reply has no %s\n", endpoint, key);
    exit(EXIT_FAILURE);
}

/* On a new socket, so that neither an old request nor its reply can turn up later. */
static void dial(void) {
    int linger = 0, timeout = TIMEOUT_MS;
    if (service) zmq_close(service);
    service = zmq_socket(context, ZMQ_REQ);
    int ok = service && zmq_setsockopt(service, ZMQ_LINGER, &linger, sizeof linger) == 0 &&
             zmq_setsockopt(service, ZMQ_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
             zmq_connect(service, endpoint) == 0;
    require(ok, zmq_strerror(zmq_errno()));
}

/* Sending again is safe: an open resumes, and a push with `at` is never applied twice. */
static void ask(void) {
    for (int tries = 1;; tries++) {
        if (zmq_send(service, request.data, request.size, 0) >= 0 && zmq_msg_recv(&frame, service, 0) >= 0)
            break;
        require(tries < TRIES, "no answer; is `livetaps serve` running there?");
        dial();
    }
    int status = msgpack_unpack_next(&reply, zmq_msg_data(&frame), zmq_msg_size(&frame), NULL);
    require(status == MSGPACK_UNPACK_SUCCESS && reply.data.type == MSGPACK_OBJECT_MAP, "the reply is no map");
    if (!field("ok", MSGPACK_OBJECT_BOOLEAN).boolean) {
        msgpack_object_str error = field("error", MSGPACK_OBJECT_STR).str;
        fprintf(stderr, "%s: %.*s\n", endpoint, (int)error.size, error.ptr);
        exit(EXIT_FAILURE);
    }
}

/* A copy, since the bytes in a reply may not be aligned. */
static void read_values(const char *key, double *values, size_t count) {
    msgpack_object_bin bytes = field(key, MSGPACK_OBJECT_BIN).bin;
    require(bytes.size == count * sizeof *values, "an array has the wrong size");
    memcpy(values, bytes.ptr, bytes.size);
}

int main(int argc, char **argv) {
    endpoint = argc > 1 ? argv[1] : "tcp://127.0.0.1:7460";
    context = zmq_ctx_new();
    zmq_msg_init(&frame);
    msgpack_packer_init(&packer, &request, msgpack_sbuffer_write);
    dial();

    begin("open", 1);
    pack_map("spec", 2);
    pack_text("algorithm", "nlms");
    pack_count("taps", 2);
    ask();
    uint64_t at = field("count", MSGPACK_OBJECT_POSITIVE_INTEGER).u64; /* not 0 if this has run before */

    double x[BLOCK], d[BLOCK], e[BLOCK], weights[2], before = 0;
    for (int block = 0; block < BLOCKS; block++, at += BLOCK) {
        for (int n = 0; n < BLOCK; n++) {
            x[n] = 2.0 * rand() / RAND_MAX - 1;
            d[n] = 3 * x[n] - before;
            before = x[n];
        }
        begin("push", 3);
        pack_count("at", at);
        pack_samples("x", x);
        pack_samples("d", d);
        ask();
        read_values("e", e, BLOCK);
    }

    begin("get", 0);
    ask();
    read_values("weights", weights, 2);
    printf("weights %.3f %.3f, last error %.1e\n", weights[0], weights[1], e[BLOCK - 1]);

    msgpack_unpacked_destroy(&reply);
    msgpack_sbuffer_destroy(&request);
    zmq_msg_close(&frame);
    zmq_close(service);
    return zmq_ctx_term(context);
}
