// The source, the stack and the variables of the served page.

/** @typedef {{name: string, type: string, value: string, failed: boolean, count: number}} Variable */

class Inspector {
  /** The frame that is shown. @type {{position: string, frame: LiveFrame}?} */
  focus = null;
  /** The values that are open, by function and names, so that they stay open through a step. @type {Set<string>} */
  opened = new Set();
  /** The line that the keyboard is on. */
  caret = 0;
  frames = new Asker();
  origins = new Asker();

  /** @param {State} state @param {Visits} visits */
  constructor(state, visits) {
    this.state = state;
    this.visits = visits;
    const source = byId("source");
    source.addEventListener("click", event => {
      const line = /** @type {HTMLElement} */ (event.target).dataset.number;
      if (line && getSelection()?.isCollapsed) this.findVisits(+line);
    });
    source.addEventListener("keydown", event => {
      const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Enter: 0 }[event.key];
      if (by === undefined) return;
      event.preventDefault();
      if (by) this.moveCaret(this.caret + by);
      else this.findVisits(this.caret);
    });
    byId("inspector").addEventListener("keydown", event => {
      const by = { ArrowUp: -1, ArrowDown: 1 }[event.key], buttons = [...byId("inspector").querySelectorAll("button")];
      if (!by) return;
      event.preventDefault();
      buttons[buttons.findIndex(button => button === event.target) + by]?.focus();
    });
    state.followers.push(() => this.origins.renew()); // A late answer must not take the selection away.
  }

  clear() {
    this.frames.renew();
    this.focus = null;
    byId("file").textContent = "Source";
    delete byId("source").dataset.id;
    for (const id of ["source", "variables", "stack"]) byId(id).replaceChildren();
  }

  /** @param {Stand} stand */
  async show({ place, frames, own }) {
    const buttons = frames.map(frame => {
      const button = element("button", "", folded("span", frame.foreign ? "foreign" : "", frame.function), element("span", "file", frame.file));
      button.addEventListener("click", () => choose(frame).catch(showFailure));
      return button;
    });
    /** @param {LiveFrame} frame */
    const choose = async frame => {
      const signal = this.frames.renew(), list = element("ul", "");
      buttons.forEach((button, i) => (button.ariaCurrent = `${frames[i] === frame}`));
      this.focus = { position: place.position, frame };
      await Promise.all([this.showSource(frame, signal), this.addVariables(list, [], frame.function, 0, 0, signal)]);
      if (!list.children.length) list.append(element("li", "empty", frame.id ? "This function has none here." : "This code has no debug information."));
      byId("variables").replaceChildren(...list.children);
    };
    byId("stack").replaceChildren(...buttons.map(button => element("li", "", button)));
    await choose(frames[own]);
  }

  /** @param {LiveFrame} frame @param {AbortSignal} signal */
  async showSource({ id, line, path }, signal) {
    const source = byId("source"), fresh = source.dataset.id !== `${id}` || !document.getElementById(`line-${line}`);
    if (fresh) {
      let rows = [element("p", "empty", "This code has no source lines.")];
      try {
        /** @type {{first: number, lines: string[]}?} */
        const excerpt = id ? await ask("source", { id, line }, signal) : null;
        rows = excerpt?.lines.map((text, i) => sourceRow(excerpt.first + i, text)) ?? rows;
      } catch (error) {
        signal.throwIfAborted();
        rows = [element("p", "empty", /** @type {Error} */ (error).message)];
      }
      source.replaceChildren(...rows);
      source.dataset.id = `${id}`;
      Object.assign(byId("file"), { textContent: baseName(path) || "Source", title: path });
      this.visits.markLine();
    }
    source.querySelector('[aria-current="true"]')?.removeAttribute("aria-current");
    const row = document.getElementById(`line-${line}`);
    if (!row) return;
    row.ariaCurrent = "true";
    const top = row.offsetTop - source.scrollTop, margin = row.offsetHeight;
    if (fresh || top < margin || top > source.clientHeight - 2 * margin) source.scrollTop = row.offsetTop - source.clientHeight / 2 + margin / 2;
    this.moveCaret(line);
  }

  /** @param {number} line */
  moveCaret(line) {
    const source = byId("source"), first = +(/** @type {HTMLElement?} */ (source.firstElementChild)?.dataset.number ?? NaN);
    const row = /** @type {HTMLElement | undefined} */ (source.children[clamp(line - first, 0, source.children.length - 1)]);
    if (!row) return;
    document.getElementById(`line-${this.caret}`)?.removeAttribute("aria-selected");
    this.caret = +(row.dataset.number ?? 0);
    row.ariaSelected = "true";
    source.setAttribute("aria-activedescendant", row.id);
    source.scrollTop = clamp(source.scrollTop, row.offsetTop + row.offsetHeight - source.clientHeight, row.offsetTop);
  }

  /** @param {number} line */
  findVisits(line) {
    this.moveCaret(line);
    if (this.focus?.frame.id) this.visits.find(this.focus.position, this.focus.frame, line);
  }

  /**
   * Adds some of a frame's variables, or of a value's children, to a list.
   * @param {HTMLElement} list @param {number[]} path @param {string} key @param {number} skip @param {number} count Of all children.
   * @param {AbortSignal} signal
   */
  async addVariables(list, path, key, skip, count, signal) {
    const spot = { position: this.focus?.position, depth: this.focus?.frame.depth };
    /** @type {Variable[]} */
    const variables = await ask("variables", { ...spot, path, skip }, signal);
    list.append(...await Promise.all(variables.map((v, i) => this.variableRow(v, { ...spot, path: [...path, skip + i] }, `${key}\n${v.name}`, signal))));
    const next = skip + variables.length;
    if (next >= count || next === skip) return;
    const button = element("button", "more", `${(count - next).toLocaleString("en")} more…`), row = element("li", "", button);
    button.addEventListener("click", () => this.addVariables(list, path, key, next, count, signal).then(() => row.remove(), showFailure), { once: true });
    list.append(row);
  }

  /** @param {Variable} v @param {{path: number[]}} request @param {string} key @param {AbortSignal} signal @returns {Promise<HTMLElement>} */
  async variableRow(v, request, key, signal) {
    const name = element(v.count ? "button" : "span", "name", v.name), value = element(v.failed ? "span" : "button", "value", v.value);
    const row = element("li", "", element("div", "variable", name, value));
    name.title = v.type;
    value.title = v.failed ? v.value : `${v.value}\nGo to where this came from`;
    /** @param {boolean} open */
    const setOpen = async open => {
      name.ariaExpanded = `${open}`;
      this.opened[open ? "add" : "delete"](key);
      row.querySelector("ul")?.remove();
      if (open) await this.addVariables(row.appendChild(element("ul", "")), request.path, key, 0, v.count, signal);
    };
    if (v.count) {
      name.addEventListener("click", () => setOpen(name.ariaExpanded !== "true").catch(showFailure));
      await setOpen(this.opened.has(key));
    }
    if (!v.failed) value.addEventListener("click", () => this.followOrigin(request, v.name).catch(showFailure));
    return row;
  }

  /** Lists a value's history above the explanation, and goes to its latest step. @param {object} request @param {string} name */
  async followOrigin(request, name) {
    const { state } = this, aside = byId("explanation");
    setStatus(`Following ${name} back…`);
    /** @type {Explanation} */
    const { verdict, parts } = await ask("origin", request, this.origins.renew());
    this.closeOrigin();
    const close = element("button", "icon", "×");
    Object.assign(close, { ariaLabel: "Close", title: "Close (Esc)", onclick: () => this.closeOrigin() });
    const origin = element("div", "", element("div", "verdict", element("h2", "", "Where this value came from"), folded("p", "", verdict), close),
      ...partRows(state, parts ?? [], i => String.fromCharCode(97 + (i % 26))));
    origin.id = "origin";
    aside.prepend(origin);
    aside.hidden = false;
    setStatus("");
    origin.querySelector("h3 button")?.dispatchEvent(new Event("click"));
    aside.scrollTop = 0;
  }

  closeOrigin() {
    if (byId("status").textContent?.startsWith("Following ")) setStatus("");
    this.origins.renew();
    document.getElementById("origin")?.remove();
    byId("explanation").hidden = !byId("explanation").children.length;
  }
}

/** @param {number} number @param {string} text @returns {HTMLElement} */
function sourceRow(number, text) {
  const row = element("div", "line", text);
  Object.assign(row, { id: `line-${number}`, role: "option" });
  row.dataset.number = `${number}`;
  return row;
}
