// Learns the plant d[n] = 3 x[n] - x[n-1] in a livetaps service, and prints its two weights.
//
//     npm install
//     node identify.js [ENDPOINT]

import { decode, encode } from "@msgpack/msgpack";
import { Request } from "zeromq";

const [BLOCK, BLOCKS, TRIES] = [100, 10, 3];
const TIMEOUT_MS = 20_000; // a first open waits for the compiler
const endpoint = process.argv[2] ?? "tcp://127.0.0.1:7460";
let service;

// On a new socket, so that neither an old request nor its reply can turn up later.
function dial() {
  service?.close();
  service = new Request({ linger: 0, receiveTimeout: TIMEOUT_MS });
  service.connect(endpoint);
}

// Sending again is safe: an open resumes, and a push with `at` is never applied twice.
async function ask(op, fields = {}) {
  for (let tries = 0; tries < TRIES; tries++) {
    await service.send(encode({ op, stream: "example-js", ...fields }));
    try {
      const reply = decode((await service.receive())[0]);
      if (!reply.ok) throw new Error(reply.error);
      return reply;
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      dial();
    }
  }
  throw new Error("no answer; is `livetaps serve` running there?");
}

// A typed array goes as its bytes, which must be little-endian. Those in a reply are copied, to align them.
const values = (bytes) => new Float64Array(new Uint8Array(bytes).buffer);

try {
  dial();
  let { count: at } = await ask("open", { spec: { algorithm: "nlms", taps: 2 } }); // not 0 if this has run before
  let before = 0;
  let e;
  for (let block = 0; block < BLOCKS; block++, at += BLOCK) {
    const x = Float64Array.from({ length: BLOCK }, () => 2 * Math.random() - 1);
    const d = x.map((now, n) => 3 * now - (n ? x[n - 1] : before));
    before = x.at(-1);
    e = values((await ask("push", { at, x, d })).e);
  }
  const [w0, w1] = values((await ask("get")).weights);
  console.log(`weights ${w0.toFixed(3)} ${w1.toFixed(3)}, last error ${e.at(-1).toExponential(1)}`);
} catch (error) {
  console.error(`${endpoint}: ${error.message}`);
  process.exitCode = 1;
} finally {
  service?.close();
}
