// The lanes' answers to the pointer and to keys.

/** @typedef {Pick<MouseEvent, "offsetX" | "offsetY" | "clientX" | "clientY" | "buttons">} Pointer */

class Chart {
  scroller = byId("lanes");
  /** Where the pointer rests on the lanes. @type {Pointer?} */
  pointer = null;
  /** The lane under the first click of a pair, which may then scroll away. @type {Lane | undefined} */
  pressed;
  /** These say what others have drawn on a bar's upper edge. @type {((lane: Lane, x: number) => Choice?)[]} */
  finders = [];

  /** @param {State} state */
  constructor(state) {
    const { scroller } = this, canvas = byId("chart"), count = state.recording.lanes.length;
    this.state = state;
    this.painter = new Painter(state, extensions.length && count > 3 ? 28 : count <= 8 ? 38 : count <= 16 ? 30 : 24);
    byId("lanes-space").style.height = `${count * this.painter.row}px`;
    state.painters.push(() => this.painter.paint(scroller.clientWidth, Math.min(scroller.clientHeight, count * this.painter.row), scroller.scrollTop));
    state.painters.push(() => this.hover()); // Something else may lie under the pointer now.
    state.followers.push(choice => this.reveal(choice.lane));
    new ResizeObserver(() => state.repaint()).observe(scroller);
    addEventListener("resize", () => state.repaint()); // for a change in the size of a pixel
    scroller.addEventListener("scroll", () => state.repaint());
    canvas.addEventListener("wheel", event => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", event => this.press(event));
    canvas.addEventListener("mousedown", event => event.detail === 1 && (this.pressed = this.laneAt(event)));
    canvas.addEventListener("pointermove", ({ offsetX, offsetY, clientX, clientY, buttons }) => this.hover({ offsetX, offsetY, clientX, clientY, buttons }));
    canvas.addEventListener("pointerleave", () => this.hover(null));
    canvas.addEventListener("dblclick", event => this.open(event));
  }

  /** @param {number} lane */
  reveal(lane) {
    const { scroller } = this, { row } = this.painter, top = lane * row - scroller.scrollTop;
    if (lane < 0) return;
    if (top < -row || top > scroller.clientHeight) scroller.scrollTop = (lane + 0.5) * row - scroller.clientHeight / 2;
    else scroller.scrollTop = clamp(scroller.scrollTop, (lane + 1) * row - scroller.clientHeight, lane * row);
  }

  /** @param {Pointer} event @returns {Lane | undefined} */
  laneAt(event) {
    return this.state.recording.lanes[Math.floor((event.offsetY + this.painter.top) / this.painter.row)];
  }

  /** @param {Pointer} event @returns {Choice?} What a click would select. */
  hit(event, lane = this.laneAt(event)) {
    const { state } = this, { scale } = this.painter, x = event.offsetX;
    if (!lane || lane.first === lane.limit) return null;
    const layers = this.painter.layersOf(lane), { args, outcome } = lane.process;
    if (x < scale.left) return { ...state.markChoice(layers.of[Kind.exec].mark.at(-1) ?? lane.first), text: `${args.join(" ")} (${outcome})` };
    const below = event.offsetY - this.painter.y(lane.index), found = this.painter.foundIn(lane);
    if (below < 4 - this.painter.half) {
      const extra = this.finders.map(find => find(lane, x)).find(Boolean), match = found ? scale.nearest(found, x) : -1;
      if (extra || match >= 0) return extra ?? state.markChoice(match);
    }
    const pin = this.painter.pins.find(pin => pin.place.lane === lane.index && Math.abs(pin.x - x) < 10);
    if (pin) return state.placeChoice(pin.place, pin.part.title);
    // A sign stands for its own event, however many calls share its pixels.
    const signs = below < -2 ? [Kind.output, Kind.signal] : below > 2 ? [Kind.signal, Kind.failure] : [Kind.signal];
    const sign = [Kind.fatal, ...signs].map(kind => scale.nearest(layers.of[kind], x)).find(mark => mark >= 0);
    return state.markChoice(sign ?? state.nearest(lane, scale.time(x)));
  }

  /** @param {PointerEvent} down */
  press(down) {
    const { state, scroller } = this, { from } = state, top = scroller.scrollTop, { scale } = this.painter, choice = this.hit(down);
    const onName = down.offsetX < scale.left;
    drag(byId("chart"), down, move => {
      scroller.scrollTop = top - (move.clientY - down.clientY);
      state.show(from - (move.clientX - down.clientX) * scale.pixel);
    }, () => choice && state.choose(choice, onName));
  }

  /** A double click zooms to a lane from its name, and otherwise zooms in. @param {MouseEvent} event */
  open(event) {
    const { scale } = this.painter, thread = this.pressed?.thread, choice = this.hit(event, this.pressed);
    if (event.offsetX >= scale.left) return this.state.zoom(4, scale.time(event.offsetX));
    if (choice) this.state.choose(choice);
    if (thread) this.state.show(thread.start - (thread.end - thread.start) * 0.03, (thread.end - thread.start) * 1.06);
  }

  /** @param {Pointer?} event */
  hover(event = this.pointer) {
    this.pointer = event;
    byId("tip").hidden = true;
    if (!event) return;
    const { scale } = this.painter, tip = byId("tip"), x = event.offsetX, thread = this.laneAt(event)?.thread;
    const onLane = thread && (x < scale.left || (scale.x(thread.start) - 10 < x && x < scale.x(thread.end) + 10));
    const choice = onLane && !event.buttons ? this.hit(event) : null;
    byId("chart").style.cursor = event.buttons ? "grabbing" : choice ? "pointer" : "grab";
    tip.hidden = !choice;
    if (!choice) return;
    tip.replaceChildren(element("code", "", choice.text.length > 300 ? `${choice.text.slice(0, 300)}…` : choice.text), element("p", "", choice.where));
    tip.style.left = "0"; // or the edge of the window would narrow it
    tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 8)}px`;
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    const { state, scroller } = this, { scale } = this.painter, unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      state.show(state.from + (event.deltaX || event.deltaY) * unit * scale.pixel);
    } else if (event.ctrlKey || event.metaKey || scroller.scrollHeight <= scroller.clientHeight) {
      state.zoom(Math.exp(-clamp(event.deltaY * unit, -50, 50) / 120), scale.time(event.offsetX));
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Selects the lane's next mark in a direction. @param {number} by @param {(kind: number) => boolean} wanted */
  step(by, wanted = () => true) {
    const { state } = this, { choice } = state, { lanes, marks } = state.recording;
    const lane = lanes[Math.max(choice?.lane ?? 0, 0)];
    if (!lane) return;
    const after = lowerBound(marks.seq, (choice?.seq ?? 0) + 1, lane.first, lane.limit);
    let i = choice && choice.mark >= 0 ? choice.mark + by : by > 0 ? after : after - 1;
    while (lane.first <= i && i < lane.limit && !wanted(marks.kind[i] & ~ESTIMATED)) i += by;
    if (lane.first <= i && i < lane.limit) state.choose(state.markChoice(i));
  }

  /** Selects the nearest mark of another lane. @param {number} by */
  cross(by) {
    const { state } = this, { lanes } = state.recording;
    for (let i = clamp((state.choice?.lane ?? -1) + by, 0, lanes.length - 1); lanes[i]; i += Math.sign(by)) {
      const mark = state.nearest(lanes[i], state.choice?.time ?? 0);
      if (mark >= 0) return state.choose(state.markChoice(mark));
    }
  }

  /** @param {boolean} last */
  edge(last) {
    const { state } = this, lane = state.recording.lanes[state.choice?.lane ?? 0];
    if (lane?.thread.marks) state.choose(state.markChoice(last ? lane.limit - 1 : lane.first));
  }
}
