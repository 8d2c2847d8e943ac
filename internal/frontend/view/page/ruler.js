// The overview of the whole run, and under it the times in sight.

const OVERVIEW = 34, RULER = 58; // heights

class Ruler {
  whole = new Scale(1, 0, 1);
  /** How many threads ran during each pixel of the overview. */
  load = new Float64Array(0);
  /** @type {number[]} */
  crashes = [];

  /** @param {State} state */
  constructor(state) {
    this.state = state;
    const { kind, end } = state.recording.marks;
    for (let i = kind.indexOf(Kind.fatal); i >= 0; i = kind.indexOf(Kind.fatal, i + 1)) this.crashes.push(end[i]);
    state.painters.push(() => this.paint());

    const canvas = byId("ruler");
    canvas.addEventListener("dblclick", () => state.fit());
    canvas.addEventListener("pointerdown", down => {
      if (down.offsetX < this.whole.left) return;
      const anchor = this.whole.time(down.offsetX), { from, to } = state;
      // In a narrowed window a drag moves it; anywhere else it draws a new one.
      const moves = from <= anchor && anchor <= to && to - from < 0.95 * (state.latest - state.earliest);
      drag(canvas, down, move => {
        const time = clamp(this.whole.time(move.offsetX), state.earliest, state.latest);
        if (moves) state.show(from + time - anchor);
        else state.show(Math.min(anchor, time), Math.abs(time - anchor));
      }, () => state.show(anchor - (to - from) / 2));
    });
  }

  /** @param {number} width */
  measure(width) {
    const { state } = this, whole = (this.whole = new Scale(width, state.earliest, state.latest));
    const load = (this.load = new Float64Array(width + 1));
    for (const { runs } of state.recording.lanes) {
      for (let i = 0; i < runs.start.length; i++) {
        const x0 = whole.x(runs.start[i]), x1 = Math.min(whole.x(runs.end[i]), width);
        for (let x = Math.floor(x0); x < x1; x++) load[x] += Math.min(x + 1, x1) - Math.max(x, x0);
      }
    }
  }

  paint() {
    const { state } = this, width = byId("lanes").clientWidth;
    if (this.load.length !== width + 1) this.measure(width);
    const pen = freshCanvas("ruler", width, RULER), { whole, load } = this, scale = new Scale(width, state.from, state.to);
    const peak = Math.max(1, ...load), x0 = whole.x(state.from), x1 = Math.max(whole.x(state.to), x0 + 2);
    /** @param {string} colour @param {number} x @param {number} y @param {number} w @param {number} h */
    const box = (colour, x, y, w, h, alpha = 1) => {
      pen.fillStyle = styled(colour);
      pen.globalAlpha = alpha;
      pen.fillRect(x, y, w, h);
      pen.globalAlpha = 1;
    };
    box("inset", whole.left, 0, width, OVERVIEW);
    for (let x = whole.left; x < width; x++) {
      const height = load[x] / peak * (OVERVIEW - 8), inSight = x0 <= x && x <= x1;
      box(inSight ? "hue0" : "faint", x, OVERVIEW - height, 1, height, 0.45);
    }
    if (x1 - x0 < width - whole.left - 1) {
      box("accent", x0, 0, x1 - x0, OVERVIEW, 0.1);
      for (const x of [x0, x1]) box("accent", Math.round(x) - 1, 0, 2, OVERVIEW);
    }
    for (const time of this.crashes) box("bad", Math.round(whole.x(time)) - 1, 0, 2, OVERVIEW);
    box("rule", 0, OVERVIEW, width, 1);
    box("rule", 0, RULER - 1, width, 1);
    box("rule", whole.left - 1, 0, 1, RULER);

    const { step, times } = scale.ticks(), middle = (OVERVIEW + RULER) / 2 + 0.5;
    for (const time of times) box("faint", Math.floor(scale.x(time)), RULER - 7, 1, 6);
    pen.font = `11px ${styled("sans")}`;
    pen.fillStyle = styled("soft");
    for (const time of times) fitText(pen, formatTime(time, step, state.to), scale.x(time) + 5, middle, scale.x(time) + 60 < width ? 99 : 0);
    fitText(pen, `Running, at most ${Math.ceil(peak - 1e-6)}`, 14, OVERVIEW / 2 + 1, whole.left - 20);
    fitText(pen, `${formatTime(state.to - state.from)} in sight`, 14, middle, whole.left - 20);
  }
}

/**
 * Follows a pointer from a press to its release, which is a click if it has hardly moved.
 * @param {HTMLElement} target @param {PointerEvent} down @param {(move: PointerEvent) => void} onMove @param {() => void} onClick
 */
function drag(target, down, onMove, onClick) {
  if (down.button !== 0) return;
  const done = new AbortController(), { signal } = done;
  let moved = false;
  target.setPointerCapture(down.pointerId);
  target.addEventListener("pointermove", move => {
    moved ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) > 3;
    if (moved) onMove(move);
  }, { signal });
  target.addEventListener("pointercancel", () => done.abort(), { signal });
  target.addEventListener("pointerup", () => {
    done.abort();
    if (!moved) onClick();
  }, { signal });
}
