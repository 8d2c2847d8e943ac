// Puts the page together.

/** @param {boolean} dark */
function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  styleCache.clear();
}

/** @param {Recording} recording */
function showHeader({ summary, lanes, marks }) {
  document.title = `${summary.trace} · reprise`;
  byId("title").textContent = byId("title").title = summary.title;
  Object.assign(byId("outcome"), { textContent: summary.outcome, className: summary.failed ? "badge failed" : "badge", hidden: !summary.outcome });
  byId("facts").textContent = [formatTime(summary.end - summary.start), counted(summary.processes.length, "process", "processes"),
    counted(lanes.length, "thread"), counted(marks.seq.length, "event")].join(" · ");
  byId("notes").append(...summary.notes.map(note => element("p", "note", note)));
}

/** @param {Choice} choice @param {Summary} summary */
function showChoice(choice, summary) {
  byId("where").textContent = choice.where;
  byId("what").textContent = choice.text;
  byId("command").textContent = summary.command.join(choice.position);
  byId("copy").textContent = "Copy";
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText(byId("command").textContent ?? "");
    byId("copy").textContent = "Copied";
  } catch {
    // A page that came over plain HTTP has no clipboard.
    getSelection()?.selectAllChildren(byId("command"));
    byId("copy").textContent = "Press Ctrl+C";
  }
}

/** @param {State} state @param {Chart} chart @returns {Record<string, () => void>} What each key does. */
function bindActions(state, chart) {
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  /** @param {number} kind */
  const notable = kind => kind === Kind.failure || kind === Kind.output || kind >= Kind.signal;
  const zoomIn = () => state.zoom(2), zoomOut = () => state.zoom(0.5), left = () => state.pan(-0.2), right = () => state.pan(0.2);
  /** @type {Record<string, () => void>} */
  const keys = {
    arrowleft: () => chart.step(-1), arrowright: () => chart.step(1), arrowup: () => chart.cross(-1), arrowdown: () => chart.cross(1),
    pageup: () => chart.cross(-10), pagedown: () => chart.cross(10), home: () => chart.edge(false), end: () => chart.edge(true),
    p: () => chart.step(-1, notable), n: () => chart.step(1, notable),
    "+": zoomIn, "=": zoomIn, w: zoomIn, "-": zoomOut, s: zoomOut, 0: () => state.fit(),
    a: left, d: right, "shift arrowleft": left, "shift arrowright": right,
    "/": () => byId("search").focus(), "?": () => help.showModal(), c: copyCommand,
    t() {
      setTheme(!document.documentElement.classList.contains("dark"));
      state.repaint();
    },
  };
  pinsOf(state.recording).forEach(({ part, place }, i) => (keys[i + 1] = () => state.choose(state.placeChoice(place, part.title))));
  const buttons = { "zoom-in": "+", "zoom-out": "-", "zoom-fit": "0", copy: "c", theme: "t", "show-help": "?" };
  for (const [id, key] of Object.entries(buttons)) byId(id).addEventListener("click", keys[key]);
  addEventListener("keydown", event => {
    const name = event.key.toLowerCase(), action = (event.shiftKey && keys[`shift ${name}`]) || keys[name];
    const typing = event.target === byId("search") || help.open;
    const scrolling = name.startsWith("page") && byId("explanation").contains(document.activeElement);
    if (!action || typing || scrolling || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
  return keys;
}

/** @param {State} state @returns {Choice?} The end that the explanation is about, or else the first event. */
function firstChoice(state) {
  const { marks } = state.recording, [pin] = pinsOf(state.recording);
  if (pin && pin.place.lane >= 0) return state.placeChoice(pin.place, pin.part.title);
  return marks.kind.length ? state.markChoice(Math.max(marks.kind.lastIndexOf(Kind.fatal), 0)) : null;
}

async function main() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  setTheme(prefersDark.matches);
  // The data follows this script, so that a file that is cut short can say so.
  await new Promise(resolve => addEventListener("DOMContentLoaded", resolve));
  if (!document.getElementById("end")) throw new Error("the file is cut short");
  const recording = await decode(byId("data").textContent ?? "");
  byId("data").remove();
  const state = new State(recording);
  prefersDark.addEventListener("change", () => {
    setTheme(prefersDark.matches);
    state.repaint();
  });
  showHeader(recording);
  showExplanation(state);
  state.followers.push(choice => showChoice(choice, recording.summary));
  new Ruler(state);
  const chart = new Chart(state), keys = bindActions(state, chart);
  new List(state);
  const chosen = extensions.filter(extend => extend(state, chart, keys)).length > 0, choice = firstChoice(state);
  if (choice && !chosen) state.choose(choice);
  byId("selection").hidden = !choice;
  state.painters.push(() => (document.body.dataset.state = "ready"));
  state.repaint();
}

main().catch(error => {
  byId("title").textContent = "Cannot be opened";
  byId("notes").append(element("p", "note", `This page cannot be opened (${error.message}). It needs a browser from 2023 or later, and the whole file.`));
  document.body.dataset.state = "failed";
});
