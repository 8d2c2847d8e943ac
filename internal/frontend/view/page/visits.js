// Each time that a source line ran, on the lanes of the served page.

class Visits {
  /** In the order of the run. @type {Place[]} */
  places = [];
  /** The same by lane, as times and indexes. @type {Map<number, Layer>} */
  layers = new Map();
  /** @type {{id: number, line: number, name: string, notes: string[]}?} */
  about = null;
  asker = new Asker();

  /** @param {State} state @param {Chart} chart */
  constructor(state, chart) {
    this.state = state;
    state.painters.push(() => this.paint(chart.painter));
    state.followers.push(() => this.describe());
    chart.finders.push((lane, x) => this.near(lane, chart.painter.scale, x));
    byId("visit-previous").addEventListener("click", () => this.step(-1));
    byId("visit-next").addEventListener("click", () => this.step(1));
    byId("visits-close").addEventListener("click", () => this.close());
  }

  /** @param {string} position Any in the process. @param {LiveFrame} frame Any in the file. @param {number} line */
  async find(position, { id, path }, line) {
    this.close();
    const signal = this.asker.renew(), name = baseName(path);
    byId("visits").hidden = false;
    byId("visits").ariaBusy = "true";
    byId("visits-text").textContent = `Looking for each time that ${name}:${line} ran…`;
    try {
      /** @type {{line: number, places: Place[], notes: string[]}} */
      const found = await ask("visits", { position, id, line }, signal);
      this.about = { id, line: found.line, name, notes: found.notes };
      this.show(found.places);
    } catch (error) {
      if (signal.aborted) return;
      byId("visits-text").textContent = /** @type {Error} */ (error).message;
    }
    byId("visits").ariaBusy = "false";
  }

  /** @param {Place[]} places */
  show(places) {
    this.places = places;
    this.layers.clear();
    for (const lane of new Set(places.map(place => place.lane))) {
      const mark = Uint32Array.from(places.keys()).filter(i => places[i].lane === lane).sort((a, b) => places[a].time - places[b].time || a - b);
      const end = Float64Array.from(mark, i => places[i].time);
      this.layers.set(lane, { start: end, end, mark });
    }
    this.describe();
    this.markLine();
    this.state.repaint();
  }

  close() {
    this.asker.renew();
    this.about = null;
    this.show([]);
    byId("visits").hidden = true;
  }

  markLine() {
    document.querySelector(".line.visited")?.classList.remove("visited");
    if (this.about && byId("source").dataset.id === `${this.about.id}`) document.getElementById(`line-${this.about.line}`)?.classList.add("visited");
  }

  /** @returns {number} The index of the selection, or -1. */
  current() {
    return this.places.findIndex(place => place.position === this.state.choice?.position);
  }

  describe() {
    if (!this.about) return;
    const { name, line, notes } = this.about, n = this.places.length, i = this.current();
    const count = n ? `ran ${counted(n, "time")}${i < 0 ? "" : `, and this is number ${i + 1}`}` : "never ran";
    byId("visits-text").textContent = `${[`${name}:${line} ${count}`, ...notes].join("; ")}.`;
  }

  /** @param {number} i @returns {Choice} */
  choice(i) {
    return this.state.placeChoice(this.places[i], `${this.about?.name}:${this.about?.line}, number ${i + 1} of ${this.places.length}`);
  }

  /** Between two events, only the selection of a visit tells which come before it. @param {number} by */
  step(by) {
    const { places } = this, current = this.current(), seq = this.state.choice?.seq ?? 0;
    const before = places.filter(place => parseInt(place.position) < seq + (by < 0 ? 1 : 0)).length;
    const i = current >= 0 ? current + by : by > 0 ? before : before - 1;
    if (places.length) this.state.choose(this.choice(clamp(i, 0, places.length - 1)));
  }

  /** @param {Lane} lane @param {Scale} scale @param {number} x @returns {Choice?} */
  near(lane, scale, x) {
    const layer = this.layers.get(lane.index), i = layer ? scale.nearest(layer, x) : -1;
    return i < 0 ? null : this.choice(i);
  }

  /** @param {Painter} painter */
  paint(painter) {
    const { pen, scale, half } = painter;
    pen.fillStyle = styled("accent");
    pen.strokeStyle = styled("card");
    pen.lineWidth = 2.5;
    for (const [lane, layer] of this.layers) {
      const y = painter.y(lane) - half;
      if (lane < 0) continue;
      scale.each(layer, 4, x => {
        pen.beginPath();
        pen.moveTo(x - 5, y - 6);
        pen.lineTo(x + 5, y - 6);
        pen.lineTo(x, y + 3);
        pen.closePath();
        pen.stroke();
        pen.fill();
      });
    }
  }
}
