// What is in sight and what is selected. Every part of the page draws itself from this.

/**
 * @typedef {Place & {where: string, text: string, seq: number, mark: number, place?: Place}} Choice
 *   The mark is -1 for a place between events, which it was then made from.
 */

const NARROWEST = 200; // nanoseconds in sight

/**
 * What the served page adds. Each may bind keys, and says whether it makes the first selection.
 * @type {((state: State, chart: Chart, keys: Record<string, () => void>) => boolean)[]}
 */
const extensions = [];

class State {
  /** @type {Choice?} */
  choice = null;
  /** The marks that the search found. @type {Uint8Array?} */
  found = null;
  /** @type {(() => void)[]} */
  painters = [];
  /** @type {((choice: Choice) => void)[]} */
  followers = [];
  dirty = false;

  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    const { start, end } = recording.summary;
    const margin = Math.max((end - start) * 0.02, NARROWEST);
    this.from = this.earliest = start - margin;
    this.to = this.latest = end + margin;
  }

  repaint() {
    if (this.dirty) return;
    this.dirty = true;
    requestAnimationFrame(() => {
      this.dirty = false;
      for (const paint of this.painters) paint();
    });
  }

  /** @param {number} from @param {number} length */
  show(from, length = this.to - this.from) {
    length = clamp(length, NARROWEST, this.latest - this.earliest);
    this.from = clamp(from, this.earliest, this.latest - length);
    this.to = this.from + length;
    this.repaint();
  }

  fit() {
    this.show(this.earliest, Infinity);
  }

  /** @param {number} share Of the time in sight. */
  pan(share) {
    this.show(this.from + share * (this.to - this.from));
  }

  /** @param {number} factor @param {number} around The time that stays in place: by default the selection's. */
  zoom(factor, around = this.choice?.time ?? NaN) {
    if (!(this.from <= around && around <= this.to)) around = (this.from + this.to) / 2;
    const before = this.to - this.from, after = Math.max(before / factor, NARROWEST);
    this.show(around - (around - this.from) * after / before, after);
  }

  /** @param {Choice} choice */
  choose(choice, reveal = true) {
    this.choice = choice;
    if (reveal && choice.lane >= 0 && (choice.time < this.from || choice.time > this.to)) {
      this.show(choice.time - (this.to - this.from) / 2);
    }
    for (const follow of this.followers) follow(choice);
    this.repaint();
  }

  /** @param {number} mark @returns {Choice} */
  markChoice(mark) {
    const { marks, lanes, texts, summary } = this.recording;
    const seq = marks.seq[mark], lane = lanes[marks.lane[mark]], time = marks.end[mark];
    const length = time - marks.start[mark], estimated = marks.kind[mark] & ESTIMATED;
    const facts = [`Event ${seq}`, laneTitle(lane), `${estimated ? "about " : ""}${formatTime(time, 1000)}`];
    if (length > 0) facts.push(`${estimated ? "may have waited" : "took"} ${formatTime(length)}`);
    return {
      mark, seq, time, lane: lane.index, where: facts.join(" · "), text: texts.get(marks.text[mark]),
      position: summary.positions[seq] ?? `${seq}${lane.thread.suffix}`,
    };
  }

  /** @param {Place} place @param {string} text @returns {Choice} */
  placeChoice(place, text) {
    const { lanes, marks } = this.recording, lane = lanes[place.lane];
    const choice = { ...place, place, text, mark: -1, seq: parseInt(place.position), where: "Outside these lanes" };
    if (!lane) return choice;
    // Only the end of an event has a time that was measured.
    const near = this.nearest(lane, place.time), exact = marks.end[near] === place.time && !(marks.kind[near] & ESTIMATED) && !place.position.includes(".");
    return { ...choice, where: `${laneTitle(lane)} · ${exact ? "" : "about "}${formatTime(place.time, 1000)}` };
  }

  /** @param {Lane} lane @param {number} time @returns {number} The nearest mark, or -1 if the lane has none. */
  nearest({ first, limit }, time) {
    const { start, end } = this.recording.marks;
    const next = lowerBound(end, time, first, limit);
    if (next === first) return first < limit ? first : -1;
    return next === limit || time - end[next - 1] < start[next] - time ? next - 1 : next;
  }
}

/** @param {Lane} lane @returns {string} */
function laneTitle(lane) {
  return `${lane.name} ${lane.thread.tid}`;
}
