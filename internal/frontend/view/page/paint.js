// Draws the lanes. The work depends on the pixels in sight, and not on the number of events.

/**
 * @typedef {Spans & {mark: Uint32Array}} Layer The marks of a lane that are drawn alike.
 * @typedef {{of: Layer[], wait: Layer, maybe: Layer, ran: Float64Array}} Layers
 *   A lane's marks by kind, its waits, and how long it had run before each run.
 */

const LETTER = 6.4; // the width of one in a caption

/** Maps times to pixels. The lanes' names take the space left of them. */
class Scale {
  /** @param {number} width @param {number} from @param {number} to */
  constructor(width, from, to) {
    this.left = Math.round(clamp(width * 0.2, 130, 280));
    this.right = width;
    this.from = from;
    this.to = to;
    this.pixel = (to - from) / Math.max(width - this.left, 1);
  }

  /** @param {number} time @returns {number} It is never far out of sight, where a canvas would lose precision. */
  x(time) {
    return clamp(this.left + (time - this.from) / this.pixel, -1e5, 1e5);
  }

  /** @param {number} x @returns {number} */
  time(x) {
    return this.from + (x - this.left) * this.pixel;
  }

  /** @returns {{step: number, times: number[]}} Round times, about a hundred pixels apart. */
  ticks() {
    const least = Math.max(this.pixel * 96, 1), power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find(n => n * power >= least) ?? 10);
    const times = [];
    for (let time = Math.ceil(Math.max(this.from, 0) / step) * step; time < this.to; time += step) times.push(time);
    return { step, times };
  }

  /** @param {Layer} layer @param {number} x @returns {number} The mark that ends nearest to x, or -1 if none is within a click of it. */
  nearest({ end, mark }, x) {
    const next = lowerBound(end, this.time(x)), away = (/** @type {number} */ i) => (i in end ? Math.abs(this.x(end[i]) - x) : Infinity);
    const i = away(next - 1) < away(next) ? next - 1 : next;
    return away(i) <= 5 ? mark[i] : -1;
  }

  /**
   * Visits the spans in sight. Those that begin within a grain of pixels are visited as one.
   * @param {Spans} spans @param {number} grain
   * @param {(x0: number, x1: number, index: number, count: number) => void} visit
   */
  each({ start, end }, grain, visit) {
    for (let i = lowerBound(end, this.from - 8 * this.pixel); i < start.length && start[i] <= this.to; ) {
      const x = Math.max(this.x(start[i]), this.left - 8);
      const next = lowerBound(end, this.time(Math.floor(x) + grain), i + 1);
      visit(x, Math.min(this.x(end[next - 1]), this.right + 8), i, next - i);
      i = next;
    }
  }
}

/**
 * Sorts a lane's marks into layers.
 * @param {Marks} marks @param {Lane} lane @param {number} count Of layers.
 * @param {(mark: number) => number} layerOf It gives count to leave a mark out.
 * @param {boolean} lengths Whether marks keep their lengths, or become their ends.
 * @returns {Layer[]}
 */
function sortMarks(marks, { first, limit }, count, layerOf, lengths = false) {
  const sizes = new Uint32Array(count + 1);
  for (let i = first; i < limit; i++) sizes[layerOf(i)]++;
  const layers = Array.from(sizes.subarray(0, count), n => {
    const end = new Float64Array(n);
    return { start: lengths ? new Float64Array(n) : end, end, mark: new Uint32Array(n) };
  });
  for (let i = limit - 1; i >= first; i--) {
    const which = layerOf(i);
    if (which === count) continue;
    const { start, end, mark } = layers[which], at = --sizes[which];
    start[at] = marks.start[i];
    end[at] = marks.end[i];
    mark[at] = i;
  }
  return layers;
}

/** @param {Marks} marks @param {Lane} lane @returns {Layers} */
function makeLayers(marks, lane) {
  const { kind, start, end } = marks, { runs } = lane, ran = new Float64Array(runs.end.length + 1);
  const [wait, maybe] = sortMarks(marks, lane, 2, i => (end[i] === start[i] ? 2 : kind[i] & ESTIMATED ? 1 : 0), true);
  runs.end.forEach((time, i) => (ran[i + 1] = ran[i] + time - runs.start[i]));
  return { wait, maybe, ran, of: sortMarks(marks, lane, Kind.fatal + 1, i => kind[i] & ~ESTIMATED) };
}

/** @param {string} path @returns {string} */
function baseName(path) {
  return path.slice(path.lastIndexOf("/") + 1);
}

/** @param {string[]} args @returns {string} The file that a command works on, if it names one. */
function fileOf(args) {
  const file = args.find((arg, i) => i > 0 && /^[^-\s]\S*\.[a-z]\w{0,3}$/i.test(arg) && !/^\/(tmp|usr|lib\w*)\/.*\.(so|s|o|\d)$/.test(arg));
  return baseName(file ?? "");
}

class Painter {
  /** @type {Layers[]} */
  layers = [];
  /** @type {WeakMap<Uint8Array, Layer[]>} */
  found = new WeakMap();
  /** @type {Map<string, CanvasPattern?>} */
  hatches = new Map();
  scale = new Scale(1, 0, 1);
  pen = freshCanvas("chart", 1, 1);
  top = 0;
  /** The explanation's steps. Each is drawn at x, as near to its own time, at, as the others let it be. @type {{part: Part, place: Place, at: number, x: number}[]} */
  pins = [];

  /** @param {State} state @param {number} row A lane's height. */
  constructor(state, row) {
    this.state = state;
    this.row = row;
    this.half = Math.round(row * 0.24); // of a bar's height
    this.radius = Math.min(row / 2 - 2, 9.5); // of a pin
  }

  /** @param {number} lane @returns {number} The middle of its bar. */
  y(lane) {
    return Math.round((lane + 0.5) * this.row - this.top);
  }

  /** @param {number} width @param {number} height @param {number} top How far the lanes are scrolled. */
  paint(width, height, top) {
    const { state, row } = this;
    const pen = (this.pen = freshCanvas("chart", width, height));
    const scale = (this.scale = new Scale(width, state.from, state.to));
    const all = state.recording.lanes, shown = all.slice(Math.floor(top / row), Math.ceil((top + height) / row));
    this.top = top;
    this.layPins();
    if (state.choice && state.choice.lane >= 0) this.box("chosen", 0, state.choice.lane * row - top, width, row);
    for (const lane of shown) this.label(lane);
    this.box("rule", scale.left - 1, 0, 1, height);

    pen.beginPath();
    pen.rect(scale.left, 0, width, height);
    pen.clip();
    for (const time of scale.ticks().times) this.box("grid", Math.floor(scale.x(time)), 0, 1, height);
    for (const lane of shown) this.birth(lane);
    for (const lane of shown) this.waits(lane);
    for (const lane of shown) this.runs(lane);
    this.cursor(height);
    for (const lane of shown) this.signs(lane);
    this.drawPins();
    for (const lane of shown) this.matches(lane);
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  box(colour, x, y, width, height, alpha = 1, radius = 0) {
    const { pen } = this;
    pen.fillStyle = styled(colour);
    pen.globalAlpha = alpha;
    if (radius && width > 2 * radius) {
      pen.beginPath();
      pen.roundRect(x, y, width, height, radius);
      pen.fill();
    } else {
      pen.fillRect(x, y, width, height);
    }
    pen.globalAlpha = 1;
  }

  /** A disc with a rim that parts it from what lies under it. @param {string} colour @param {number} x @param {number} y @param {number} radius */
  disc(colour, x, y, radius) {
    this.box("card", x - radius - 1.5, y - radius - 1.5, 2 * radius + 3.01, 2 * radius + 3, 1, radius + 1.5);
    this.box(colour, x - radius, y - radius, 2 * radius + 0.01, 2 * radius, 1, radius);
  }

  /** @param {string} colour @param {string} font @param {string} text @param {number} x @param {number} y @param {number} room @returns {number} */
  write(colour, font, text, x, y, room) {
    this.pen.fillStyle = styled(colour);
    this.pen.font = font;
    return fitText(this.pen, text, x, y + 0.5, room);
  }

  /** @param {Lane} lane */
  label(lane) {
    const y = this.y(lane.index), limit = this.scale.left - 10, sans = styled("sans");
    let x = 14 + Math.min(lane.depth, 5) * 10;
    this.box(`hue${lane.hue}`, x, y - 4, 8, 8, 1, 2);
    x += 15;
    const id = `${lane.thread.tid}`, failed = lane.leads && lane.process.failed;
    x += this.write(failed ? "bad" : "ink", `${lane.leads ? 600 : 400} 12px ${sans}`, lane.name, x, y, limit - x - 7 * id.length) + 6;
    if (lane.leads) this.write("soft", `12px ${sans}`, fileOf(lane.process.args) || lane.process.args.slice(1).join(" "), x, y, limit - x - 7 * id.length - 4);
    this.pen.textAlign = "right";
    this.write("soft", `11px ${sans}`, id, limit, y, 99);
    this.pen.textAlign = "left";
  }

  /** Joins a lane to the one that started it. @param {Lane} lane */
  birth(lane) {
    if (!lane.parent || lane.thread.start <= this.state.recording.summary.start) return;
    const y = Math.max(this.y(lane.parent.index), 0);
    this.box(`hue${lane.hue}`, Math.floor(this.scale.x(lane.thread.start)), y, 1, this.y(lane.index) - y, 0.3);
  }

  /** @param {Lane} lane @returns {Layers} */
  layersOf(lane) {
    return (this.layers[lane.index] ??= makeLayers(this.state.recording.marks, lane));
  }

  /** @param {string} colour @returns {CanvasPattern | string} */
  hatch(colour) {
    if (!this.hatches.has(colour)) {
      const tile = new OffscreenCanvas(6, 6), pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
      pen.fillStyle = colour;
      for (let i = 0; i < 6; i++) pen.fillRect(i, 5 - i, 1, 1);
      this.hatches.set(colour, this.pen.createPattern(tile, "repeat"));
    }
    return this.hatches.get(colour) ?? colour;
  }

  /** Names a call, if the whole name fits. @param {string} colour @param {number} mark @param {number} x @param {number} y @param {number} room */
  caption(colour, mark, x, y, room) {
    if (room < 4 * LETTER) return;
    const { marks, texts } = this.state.recording, [name] = texts.get(marks.text[mark]).split(/[( ]/, 1);
    if (room > name.length * LETTER) this.write(colour, `10.5px ${styled("mono")}`, name, x, y, Infinity);
  }

  /** @param {Lane} lane */
  waits(lane) {
    const { pen, scale, half } = this, layers = this.layersOf(lane), hue = `hue${lane.hue}`, y = this.y(lane.index);
    const pins = this.pins.filter(({ place }) => place.lane === lane.index).map(({ x }) => x);
    const born = scale.x(lane.thread.start);
    this.box(hue, born, y - 0.5, scale.x(lane.thread.end) - born, 1, 0.45);
    for (const layer of [layers.wait, layers.maybe]) {
      scale.each(layer, 1, (x0, x1, i) => {
        if (x1 - x0 < 0.2) return;
        this.box("card", x0, y - half, x1 - x0, 2 * half);
        this.box(hue, x0, y - half, x1 - x0, 2 * half, layer === layers.wait ? 0.19 : 0.07, 2);
        if (layer === layers.maybe) {
          pen.fillStyle = this.hatch(styled(hue));
          pen.globalAlpha = 0.25;
          pen.fillRect(x0, y - half, x1 - x0, 2 * half);
          pen.globalAlpha = 1;
        }
        const x = Math.max(x0, scale.left) + (pins.some(pin => Math.abs(pin - x0) < 12) ? 17 : 5);
        this.caption("soft", layer.mark[i], x, y, x1 - x - 3);
      });
    }
  }

  /** @param {Lane} lane */
  runs(lane) {
    const { pen, scale, half } = this, { marks } = this.state.recording;
    const layers = this.layersOf(lane), hue = `hue${lane.hue}`, y = this.y(lane.index);
    scale.each(lane.runs, 1, (x0, x1, i, count) => {
      const width = Math.max(x1 - x0, 1), share = (layers.ran[i + count] - layers.ran[i]) / scale.pixel / width;
      this.box(hue, x0, y - half, width, 2 * half, Math.min(0.4 + 0.6 * share, 1), 2);
    });
    // With room to spare, a call's name stands in the run that leads up to it.
    const ends = marks.end.subarray(lane.first, lane.limit);
    let previous = scale.left;
    scale.each({ start: ends, end: ends }, 1, (x, _, i, count) => {
      const mark = lane.first + i, run = lowerBound(lane.runs.end, ends[i]);
      if (count === 1 && marks.start[mark] === ends[i] && (marks.kind[mark] & ~ESTIMATED) <= Kind.output && run < lane.runs.end.length) {
        const room = x - Math.max(previous, scale.x(lane.runs.start[run])) - 10;
        pen.textAlign = "right";
        this.caption("on-hue", mark, x - 5, y, room);
        pen.textAlign = "left";
        if (x - previous > 12) this.box("card", Math.floor(x), y - half, 1, 2 * half, 0.55);
      }
      previous = x;
    });
    const tick = Math.round(half * 0.6);
    scale.each(layers.of[Kind.call], 1, (x, _, __, count) =>
      this.box("soft", Math.floor(x), y + half + 1, 1, tick, Math.min(0.5 + Math.log10(count) / 5, 1)));
    scale.each(layers.of[Kind.failure], 1, x => this.box("failure", Math.floor(x), y + half + 1, 1.5, tick + 1, 0.7));
  }

  /** @param {Lane} lane */
  signs(lane) {
    const { pen, scale, half } = this, layers = this.layersOf(lane), y = this.y(lane.index);
    scale.each(layers.of[Kind.exec], 3, x => this.box("ink", Math.floor(x), y - half - 1, 1, 2 * half + 2, 0.6));
    scale.each(layers.of[Kind.exit], 3, x =>
      this.box(lane.process.failed && lane.leads ? "bad" : `hue${lane.hue}`, x - 1, y - half - 2, 2, 2 * half + 4));
    scale.each(layers.of[Kind.output], 5, x => this.disc("output", x, y - half - 1, 2.5));
    scale.each(layers.of[Kind.signal], 5, x => {
      pen.save();
      pen.translate(x, y + 1);
      pen.rotate(Math.PI / 4);
      this.box("card", -4, -4, 8, 8);
      this.box("signal", -3, -3, 6, 6);
      pen.restore();
    });
    scale.each(layers.of[Kind.fatal], 8, x => this.badge("bad", "!", x, y));
  }

  /** @param {Lane} lane @returns {Layer | undefined} The marks that the search has found. */
  foundIn(lane) {
    const { found, recording } = this.state;
    if (!found) return undefined;
    const byLane = this.found.get(found) ?? [];
    this.found.set(found, byLane);
    return (byLane[lane.index] ??= sortMarks(recording.marks, lane, 1, i => 1 - found[i])[0]);
  }

  /** Matches lie on the bar's upper edge, so that they and the pins can both be read. @param {Lane} lane */
  matches(lane) {
    const found = this.foundIn(lane), y = this.y(lane.index) - this.half - 2;
    if (!found) return;
    this.scale.each(found, 5, x => {
      this.disc("ink", x, y, 4);
      this.box("hit", x - 3, y - 3, 6.01, 6, 1, 3);
    });
  }

  /** @param {string} colour @param {string} text @param {number} x @param {number} y */
  badge(colour, text, x, y) {
    this.disc(colour, x, y, this.radius);
    this.pen.textAlign = "center";
    this.write("card", `700 11px ${styled("sans")}`, text, x, y, 99);
    this.pen.textAlign = "left";
  }

  /** @param {number} height */
  cursor(height) {
    const { pen, scale, half } = this, { choice, recording } = this.state;
    if (!choice || choice.lane < 0) return;
    const x = scale.x(choice.time), x0 = choice.mark < 0 ? x : scale.x(recording.marks.start[choice.mark]);
    this.box("accent", Math.floor(x), 0, 1, height, 0.7);
    pen.strokeStyle = styled("ink");
    pen.lineWidth = 1.5;
    pen.beginPath();
    pen.roundRect(x0 - 2.5, this.y(choice.lane) - half - 2.5, x - x0 + 5, 2 * half + 5, 3);
    pen.stroke();
  }

  /** Moves apart the pins of a lane that would hide each other. The latest keeps its place, if the lane's start leaves room. */
  layPins() {
    const { scale } = this, gap = 2 * this.radius + 3;
    this.pins = pinsOf(this.state.recording).map(pin => ({ ...pin, at: scale.x(pin.place.time), x: scale.x(pin.place.time) }));
    const inSight = this.pins.filter(({ at }) => scale.left <= at && at <= scale.right).sort((a, b) => a.place.lane - b.place.lane || b.at - a.at);
    inSight.forEach((pin, i) => {
      if (inSight[i - 1]?.place.lane === pin.place.lane) pin.x = Math.min(pin.x, inSight[i - 1].x - gap);
    });
    inSight.reverse().forEach((pin, i) => {
      pin.x = Math.max(pin.x, inSight[i - 1]?.place.lane === pin.place.lane ? inSight[i - 1].x + gap : scale.left + this.radius);
    });
  }

  /** Numbers the explanation's steps, and joins each cause to its effect. */
  drawPins() {
    const { pen } = this, pins = this.pins.map(({ part, place, x }) => ({ part, lane: place.lane, x, y: this.y(place.lane) }));
    pen.strokeStyle = styled("bad");
    pen.lineWidth = 1.5;
    pen.setLineDash([4, 3]);
    pins.forEach((cause, i) => {
      const effect = pins[i - 1];
      if (!cause.part.leads || !effect || effect.lane < 0 || cause.lane < 0) return;
      const between = (cause.y + effect.y) / 2 + (cause.y === effect.y ? this.row * 0.6 : 0);
      pen.beginPath();
      pen.moveTo(cause.x, cause.y);
      pen.bezierCurveTo(cause.x, between, effect.x, between, effect.x, effect.y);
      pen.stroke();
    });
    pen.setLineDash([]);
    for (let i = pins.length - 1; i >= 0; i--) {
      const { part, lane, x, y } = pins[i];
      if (lane >= 0) this.badge(part.bad ? "bad" : "ink", `${i + 1}`, x, y);
    }
  }
}
