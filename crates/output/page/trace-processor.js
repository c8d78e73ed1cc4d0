// Runs Perfetto's trace processor, as its web interface has it, for the tests of the timeline.
//
//   node trace-processor.js FOLDER <requests >responses
//
// Both streams are TraceProcessorRpcStream messages. FOLDER has the engine's script and module.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { runInNewContext } from "node:vm";

/** @typedef {{ onmessage?: (event: { data: unknown }) => void }} Receiver */

const folder = process.argv[2];

/** The engine fetches its module with this, and waits for the answer. */
class FileRequest {
  /** @type {Buffer | undefined} */
  response;

  /**
   * @param {string} _method
   * @param {string} name
   */
  open(_method, name) {
    this.response = readFileSync(join(folder, name));
  }

  send() {}
}

/** @type {Receiver & { location: { href: string } }} */
const worker = { location: { href: "http://localhost/" } };
runInNewContext(readFileSync(join(folder, "engine_bundle.js"), "utf8"), {
  self: worker,
  WorkerGlobalScope: class {},
  XMLHttpRequest: FileRequest,
  console: new console.Console(process.stderr),
  crypto,
  performance,
  TextDecoder,
  Uint8Array,
  URL,
});
// The engine finishes starting in a promise.
await setImmediate();

/** @type {Receiver & { postMessage: (bytes: Uint8Array) => void }} */
const port = { postMessage: (bytes) => process.stdout.write(bytes) };
worker.onmessage?.({ data: port });
port.onmessage?.({ data: readFileSync(process.stdin.fd) });
