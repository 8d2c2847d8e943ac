// The searchable list of output or of events. Only the rows in sight exist.

const ROW = 22; // as in style.css
const TALLEST = 8e6; // pixels that every browser can scroll
const QUICKLY_SORTED = 2e5; // events

/**
 * @typedef {object} Source Rows, each known by a number.
 * @property {string} noun
 * @property {() => Uint32Array} all In order of events.
 * @property {ArrayLike<number>} seq
 * @property {ArrayLike<number>} lane
 * @property {Texts} texts
 * @property {(id: number) => number} text An index into texts.
 * @property {(id: number) => number} mark
 * @property {(id: number) => string} tag What sets the row apart, if anything.
 */

/** @param {Recording} recording @returns {Source} */
function outputSource({ lines, marks, lanes }) {
  return {
    noun: "line", seq: lines.seq, lane: lines.lane, texts: lines.texts, text: id => id, tag: id => (lines.fd[id] === 2 ? "stderr" : ""),
    all: () => new Uint32Array(lines.seq.length).map((_, i) => i),
    mark(id) {
      const { first, limit } = lanes[lines.lane[id]];
      return lowerBound(marks.seq, lines.seq[id], first, limit - 1);
    },
  };
}

/** @param {Recording} recording @returns {Source} */
function eventSource({ marks, texts }) {
  const { seq, lane } = marks, tags = { [Kind.failure]: "failed", [Kind.output]: "output", [Kind.signal]: "signal", [Kind.fatal]: "fatal" };
  /** @type {Uint32Array?} */
  let order = null;
  return {
    noun: "event", seq, lane, texts, text: id => marks.text[id], mark: id => id,
    tag: id => tags[marks.kind[id] & ~ESTIMATED] ?? "",
    all: () => (order ??= new Uint32Array(seq.length).map((_, i) => i).sort((a, b) => seq[a] - seq[b])),
  };
}

class List {
  scroller = byId("list");
  search = /** @type {HTMLInputElement} */ (byId("search"));
  /** @type {Uint32Array} */
  ids = new Uint32Array(0);
  /** @type {RegExp?} */
  pattern = null;
  /** The selected row, or -1. */
  current = -1;
  /** The last row that was picked here, since one write may have made many. @type {{choice: Choice, source: Source, id: number}?} */
  picked = null;
  /** Pixels of rows above the top. It is finer than the scroll bar of a very long list. */
  offset = 0;
  scrolledTo = 0;

  /** @param {State} state */
  constructor(state) {
    const { scroller, search } = this;
    const sources = { "show-output": outputSource(state.recording), "show-events": eventSource(state.recording) };
    this.state = state;
    this.source = sources["show-output"];
    for (const [id, source] of Object.entries(sources)) {
      byId(id).addEventListener("click", () => {
        for (const other of Object.keys(sources)) byId(other).setAttribute("aria-pressed", `${other === id}`);
        this.source = source;
        this.filter();
      });
    }
    state.followers.push(choice => this.follow(choice));
    new ResizeObserver(() => this.render()).observe(scroller);
    scroller.addEventListener("scroll", () => {
      if (scroller.scrollTop === this.scrolledTo) return;
      this.scrolledTo = scroller.scrollTop;
      this.offset = scroller.scrollTop * this.gearing();
      this.render();
    });
    scroller.addEventListener("keydown", event => this.key(event));
    search.addEventListener("input", () => this.filter());
    search.addEventListener("keydown", event => {
      const by = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key], n = this.ids.length;
      if (event.key === "Escape" && !search.value) byId("lanes").focus();
      if (!by || !n) return;
      event.preventDefault();
      this.pick(this.current < 0 && by < 0 ? n - 1 : (this.current + by + n) % n);
    });
    const { lines, marks } = state.recording;
    if (lines.seq.length === 0 && marks.seq.length < QUICKLY_SORTED) byId("show-events").click();
    else this.filter();
  }

  /** @returns {number} Pixels of rows for each pixel of scrolling. */
  gearing() {
    const height = this.ids.length * ROW, view = this.scroller.clientHeight;
    return height > TALLEST ? (height - view) / (TALLEST - view) : 1;
  }

  filter() {
    const { source, state } = this, query = this.search.value, all = source.all();
    const pattern = (this.pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i") : null);
    this.ids = all;
    state.found = null;
    if (pattern) {
      const matches = new Uint8Array(source.texts.length).map((_, i) => +pattern.test(source.texts.get(i)));
      this.ids = all.filter(id => matches[source.text(id)]);
      state.found = new Uint8Array(state.recording.marks.seq.length);
      for (const id of this.ids) state.found[source.mark(id)] = 1;
    }
    byId("count").textContent = (pattern ? `${this.ids.length.toLocaleString("en")} of ` : "") + counted(all.length, source.noun);
    byId("list-space").style.height = `${Math.min(this.ids.length * ROW, TALLEST)}px`;
    this.current = -1;
    this.scroll(0);
    if (state.choice && !pattern) this.follow(state.choice);
    state.repaint();
  }

  /** @param {number} offset */
  scroll(offset) {
    const { scroller } = this;
    this.offset = clamp(offset, 0, this.ids.length * ROW - scroller.clientHeight);
    scroller.scrollTop = this.offset / this.gearing();
    this.scrolledTo = scroller.scrollTop;
    this.render();
  }

  /** Shows the row of a selection made elsewhere, or the rows before it. @param {Choice} choice */
  follow(choice) {
    const { ids, source } = this, view = this.scroller.clientHeight;
    const picked = this.picked?.choice === choice && this.picked.source === source ? ids.indexOf(this.picked.id) : -1;
    if (picked >= 0 && picked === this.current) return;
    let row = 0;
    for (let high = ids.length; row < high; ) {
      const middle = (row + high) >>> 1;
      if (source.seq[ids[middle]] < choice.seq) row = middle + 1;
      else high = middle;
    }
    if (picked >= 0) row = picked;
    this.current = source.seq[ids[row]] === choice.seq && choice.mark >= 0 ? row : -1;
    const inSight = this.offset <= row * ROW && (row + 1) * ROW <= this.offset + view;
    this.scroll(inSight ? this.offset : row * ROW - Math.round(view / 2 / ROW) * ROW);
  }

  /** @param {number} row */
  pick(row) {
    const { source, state } = this, id = this.ids[(this.current = clamp(row, 0, this.ids.length - 1))];
    if (id === undefined) return;
    this.scroll(clamp(this.offset, (this.current + 1) * ROW - this.scroller.clientHeight, this.current * ROW));
    this.picked = { choice: { ...state.markChoice(source.mark(id)), text: source.texts.get(source.text(id)) }, source, id };
    state.choose(this.picked.choice);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const page = Math.floor(this.scroller.clientHeight / ROW) - 1;
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
    if (by === undefined) return;
    event.preventDefault();
    this.pick(this.current < 0 && Number.isFinite(by) ? Math.ceil(this.offset / ROW) : this.current + by);
  }

  /** @param {string} text @returns {(Node | string)[]} The text, from near its match if that is far to the right. */
  highlight(text) {
    const match = this.pattern?.exec(text);
    if (!match) return [text.slice(0, 1000)];
    const end = match.index + match[0].length;
    const before = match.index > 70 ? `…${text.slice(match.index - 40, match.index)}` : text.slice(0, match.index);
    return [before, element("mark", "", match[0]), text.slice(end, end + 1000)];
  }

  /** @param {number} row @returns {HTMLElement} */
  makeRow(row) {
    const { source } = this, id = this.ids[row], lane = this.state.recording.lanes[source.lane[id]];
    const made = element("div", "row", element("span", "seq", `${source.seq[id]}`), element("span", "who", laneTitle(lane)),
      element("span", `tag ${source.tag(id)}`, source.tag(id)), element("span", "text", ...this.highlight(source.texts.get(source.text(id)))));
    made.id = `row-${row}`;
    made.style.setProperty("--hue", `var(--hue${lane.hue})`);
    const attributes = { role: "option", "aria-selected": row === this.current, "aria-posinset": row + 1, "aria-setsize": this.ids.length };
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, `${value}`);
    made.addEventListener("click", () => getSelection()?.isCollapsed && this.pick(row));
    return made;
  }

  render() {
    const { scroller, ids, offset } = this, view = scroller.clientHeight, rows = [];
    for (let row = Math.floor(offset / ROW); row < ids.length && row * ROW < offset + view; row++) rows.push(this.makeRow(row));
    if (rows.length) rows[0].style.marginTop = `${-(offset % ROW)}px`;
    else rows.push(element("p", "empty", this.pattern ? "Nothing matches." : `There are no ${this.source.noun}s to show.`));
    byId("rows").style.maxHeight = `${view}px`;
    byId("rows").replaceChildren(...rows);
    scroller.setAttribute("aria-activedescendant", this.current < 0 ? "" : `row-${this.current}`);
  }
}
