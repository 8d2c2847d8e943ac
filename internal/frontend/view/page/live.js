// What only the served page has: the replay's state at the selection, steps, and the address bar. The types must match live.go.

/**
 * @typedef {Frame & {depth: number, id: number, line: number}} LiveFrame The id names its source file, or is 0.
 * @typedef {{place: Place, stopped: string, frames: LiveFrame[], own: number}} Stand Where the replay stands.
 */

/** Requests of one kind. A new one gives up the one before, which stops its replay too. */
class Asker {
  controller = new AbortController();

  /** @returns {AbortSignal} */
  renew() {
    this.controller.abort();
    this.controller = new AbortController();
    return this.controller.signal;
  }
}

/** @param {string} question @param {object} request @param {AbortSignal} signal @returns {Promise<any>} */
async function ask(question, request, signal) {
  const response = await fetch(question, { method: "POST", body: JSON.stringify(request), signal })
    .catch(error => Promise.reject(signal.aborted ? error : new Error("reprise does not answer; it may have been stopped")));
  if (!response.ok) throw new Error(await response.text());
  const result = await response.json();
  signal.throwIfAborted();
  if (result.error) throw new Error(result.error);
  return result;
}

/** @param {string} text */
function setStatus(text, failed = false) {
  Object.assign(byId("status"), { textContent: text, title: text, className: failed ? "failed" : "" });
}

/** @param {any} error */
function showFailure(error) {
  if (error.name !== "AbortError") setStatus(error.message, true);
}

class Cursor {
  /** @type {Stand?} */
  stand = null;
  asker = new Asker();
  /** It ends when the replay has caught up with the selection and the steps asked for. @type {Promise<void>} */
  settled = Promise.resolve();
  /** Counts the selections, so that a step is dropped if another has been made since. */
  turn = 0;
  /** The selection that a reply has made, which needs no request. @type {Choice?} */
  echo = null;
  /** Whether the address names a position that was shown, which Back should return to. */
  shown = false;

  /** @param {State} state @param {Inspector} inspector */
  constructor(state, inspector) {
    this.state = state;
    this.inspector = inspector;
    state.followers.push(choice => choice !== this.echo && this.go(choice.position, false));
    addEventListener("popstate", () => this.followAddress());
  }

  /** @returns {boolean} Whether the address has a position. */
  followAddress() {
    const position = location.hash.slice(1).replaceAll(/%[0-9a-f]{2}/gi, code => String.fromCharCode(parseInt(code.slice(1), 16)));
    this.shown = false;
    if (position) this.go(position, true);
    return position !== "";
  }

  /** @param {string} position */
  remember(position) {
    if (location.hash === `#${position}`) return;
    history[this.shown ? "pushState" : "replaceState"](null, "", `#${position}`);
    this.shown = false;
  }

  /** @param {string} position @param {boolean} select Whether the rest of the page has yet to be told. */
  go(position, select) {
    this.turn++;
    this.settled = this.load({ position }, select);
  }

  /** Steps wait for each other, so that no key is lost. @param {string} motion @param {boolean} backward */
  step(motion, backward) {
    const { turn } = this;
    this.settled = this.settled.then(() => (turn === this.turn && this.stand ? this.load({ position: this.stand.place.position, motion, backward }, true) : undefined));
  }

  /** Gives up the step in progress, and those that wait. */
  stop() {
    if (byId("code").ariaBusy === "true" && this.stand) this.go(this.stand.place.position, true);
  }

  /** @param {{position: string, motion?: string, backward?: boolean}} request @param {boolean} select */
  async load(request, select) {
    const signal = this.asker.renew();
    byId("code").ariaBusy = "true";
    setStatus("Replaying…");
    try {
      /** @type {Stand} */
      const stand = await ask("state", request, signal);
      this.stand = stand;
      this.remember(request.motion ? stand.place.position : request.position);
      if (select) this.select(stand);
      setStatus(stand.stopped);
      await this.inspector.show(stand);
    } catch (error) {
      showFailure(error);
      if (signal.aborted) return;
      if (!request.motion) {
        this.remember(request.position);
        this.stand = null;
        this.inspector.clear();
      }
    }
    if (signal.aborted) return;
    this.shown = true;
    byId("code").ariaBusy = "false";
  }

  /** @param {Stand} stand */
  select({ place, frames, own }) {
    const { state } = this, { lanes, marks } = state.recording, lane = lanes[place.lane];
    const near = lane ? lowerBound(marks.seq, parseInt(place.position), lane.first, lane.limit) : -1;
    const event = lane && near < lane.limit ? state.markChoice(near) : null;
    this.echo = event?.position === place.position ? event : state.placeChoice(place, `${frames[own].function} at ${frames[own].file}`);
    state.choose(this.echo);
  }
}

/** @type {[string, string, string][]} Two keys, and what they do. */
const LIVE_KEYS = [
  [",", ".", "Step back or on by a line"], ["<", ">", "The same, into calls"], ["[", "]", "Go to this function's call, or its return"],
  ["L", "", "Go to the source; Enter shows each time that a line ran"], ["K", "J", "The time before, or the next"],
  ["V", "F", "Go to the variables or the stack; Enter on a value goes to where it came from"],
];

extensions.push((state, chart, keys) => {
  const visits = new Visits(state, chart), inspector = new Inspector(state, visits), cursor = new Cursor(state, inspector);
  /** @type {Record<string, [string, string, boolean]>} */
  const steps = {
    "back-over": [",", "over", true], "step-over": [".", "over", false], "back-into": ["<", "into", true],
    "step-into": [">", "into", false], "back-out": ["[", "out", true], "step-out": ["]", "out", false],
  };
  for (const [id, [key, motion, backward]] of Object.entries(steps)) {
    keys[key] = () => cursor.step(motion, backward);
    byId(id).addEventListener("click", keys[key]);
  }
  /** @param {string} selector */
  const focus = selector => () => /** @type {HTMLElement?} */ (document.querySelector(selector))?.focus();
  Object.assign(keys, {
    j: () => visits.step(1), k: () => visits.step(-1), l: focus("#source"), v: focus("#variables button"), f: focus('#stack [aria-current="true"]'),
    escape() {
      cursor.stop();
      visits.close();
      inspector.closeOrigin();
    },
  });
  byId("help").querySelector("dl")?.append(...LIVE_KEYS.flatMap(([first, second, text]) =>
    [element("dt", "", element("kbd", "", first), ...(second ? [" ", element("kbd", "", second)] : [])), element("dd", "", text)]));
  return cursor.followAddress();
});
