// Reads what encode.go wrote. Times are nanoseconds since the recording began.

/**
 * @typedef {{pid: number, parent: number, name: string, args: string[], outcome: string, failed: boolean}} Process
 * @typedef {{tid: number, process: number, start: number, end: number, marks: number, runs: number, suffix: string}} Thread
 * @typedef {{position: string, lane: number, time: number}} Place The lane is -1 if the chart does not show it.
 * @typedef {{function: string, file: string, path: string, source: string, foreign: boolean}} Frame
 * @typedef {{text: string, place: Place?}} Item
 * @typedef {{title: string, text: string, place: Place?, bad: boolean, leads: boolean, frames: Frame[]?, items: Item[]?}} Part
 * @typedef {{pid: number, args: string[], outcome: string, verdict: string, failed: boolean, parts: Part[]?}} Explanation
 * @typedef {{trace: string, title: string, outcome: string, failed: boolean, start: number, end: number,
 *   command: [string, string], notes: string[], processes: Process[], threads: Thread[],
 *   explanation: Explanation?, positions: Record<number, string>}} Summary
 * @typedef {{start: Float64Array, end: Float64Array}} Spans They are in order, and do not overlap.
 * @typedef {{index: number, thread: Thread, process: Process, name: string, hue: number, depth: number,
 *   leads: boolean, parent: Lane?, first: number, limit: number, runs: Spans}} Lane
 *   Its marks are those from first up to limit. It leads if it is its process's first.
 * @typedef {Spans & {seq: Float64Array, kind: Uint8Array, text: Uint32Array, lane: Uint32Array}} Marks
 * @typedef {{seq: Float64Array, lane: Uint32Array, fd: Uint8Array, texts: Texts}} Lines
 * @typedef {{summary: Summary, lanes: Lane[], marks: Marks, texts: Texts, lines: Lines}} Recording
 */

const Kind = { call: 0, failure: 1, output: 2, pause: 3, start: 4, exec: 5, exit: 6, signal: 7, fatal: 8 };
const ESTIMATED = 0x10;
const HUES = 7;
const utf8 = new TextDecoder();

class Reader {
  at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
  }

  /** @returns {number} */
  number() {
    for (let n = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      n += (byte & 127) * scale;
      if (!(byte & 128)) return n;
    }
  }

  /** @returns {number} */
  signed() {
    const n = this.number();
    return n % 2 ? -(n + 1) / 2 : n / 2;
  }

  /** @param {Spans} into @returns {Spans} */
  spans(into) {
    const { start, end } = into;
    for (let i = 0; i < start.length; i++) start[i] = this.number();
    for (let i = 0, time = 0; i < start.length; i++) {
      start[i] += time;
      time = end[i] = start[i] + this.number();
    }
    return into;
  }
}

/** Strings that stay bytes until they are needed. */
class Texts {
  /** @param {Reader} reader @param {number} length */
  constructor(reader, length) {
    this.bytes = reader.bytes;
    this.length = length;
    this.bounds = new Uint32Array(2 * length);
    for (let i = 0; i < length; i++) {
      const size = reader.number();
      this.bounds[2 * i] = reader.at;
      this.bounds[2 * i + 1] = reader.at += size;
    }
  }

  /** @param {number} i @returns {string} */
  get(i) {
    return utf8.decode(this.bytes.subarray(this.bounds[2 * i], this.bounds[2 * i + 1]));
  }
}

/** @param {number} length @returns {Spans} */
function newSpans(length) {
  return { start: new Float64Array(length), end: new Float64Array(length) };
}

/** @param {string} base64 @returns {Promise<Recording>} */
async function decode(base64) {
  const binary = atob(base64);
  const packed = new Uint8Array(binary.length);
  for (let i = 0; i < packed.length; i++) packed[i] = binary.charCodeAt(i);
  const stream = new Response(packed).body?.pipeThrough(new DecompressionStream("gzip"));
  const reader = new Reader(new Uint8Array(await new Response(stream).arrayBuffer()));

  /** @type {Summary} */
  const summary = JSON.parse(new Texts(reader, 1).get(0));
  const lanes = makeLanes(summary);
  const n = lanes.at(-1)?.limit ?? 0;
  const marks = { ...newSpans(n), seq: new Float64Array(n), kind: new Uint8Array(n), text: new Uint32Array(n), lane: new Uint32Array(n) };
  for (const { index, first, limit, runs } of lanes) {
    reader.spans(runs);
    reader.spans({ start: marks.start.subarray(first, limit), end: marks.end.subarray(first, limit) });
    for (let i = first, seq = 0; i < limit; i++) marks.seq[i] = seq += reader.number();
    for (let i = first; i < limit; i++) marks.kind[i] = reader.number();
    for (let i = first, text = 0; i < limit; i++) marks.text[i] = text += reader.signed();
    marks.lane.fill(index, first, limit);
  }
  return { summary, lanes, marks, texts: new Texts(reader, reader.number()), lines: readLines(reader) };
}

/** @param {Reader} reader @returns {Lines} */
function readLines(reader) {
  const n = reader.number();
  const seq = new Float64Array(n), lane = new Uint32Array(n), fd = new Uint8Array(n);
  for (let i = 0, last = 0; i < n; i++) {
    seq[i] = last += reader.number();
    lane[i] = reader.number();
    fd[i] = reader.number();
  }
  return { seq, lane, fd, texts: new Texts(reader, n) };
}

/** @param {Summary} summary @returns {Lane[]} */
function makeLanes({ processes, threads }) {
  /** @type {Lane[]} */
  const leaders = [];
  /** @type {Map<string, number>} */
  const hues = new Map();
  let first = 0;
  return threads.map((thread, index) => {
    const process = processes[thread.process];
    const leads = !leaders[thread.process];
    const parent = leaders[leads ? process.parent : thread.process] ?? null;
    if (!hues.has(process.name)) hues.set(process.name, hues.size);
    // Colour tells programs apart, or threads if there is only one process.
    const hue = (processes.length === 1 ? index : hues.get(process.name) ?? 0) % HUES;
    const lane = {
      index, thread, process, hue, leads, parent, first, limit: first + thread.marks, runs: newSpans(thread.runs),
      name: leads ? process.name : "thread", depth: parent ? parent.depth + 1 : 0,
    };
    first = lane.limit;
    leaders[thread.process] ??= lane;
    return lane;
  });
}

/**
 * Finds the first index from low up to high whose value is at least the one given, or else high.
 * @param {ArrayLike<number>} sorted @param {number} value @returns {number}
 */
function lowerBound(sorted, value, low = 0, high = sorted.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
