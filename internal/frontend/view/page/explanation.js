// The explanation beside the lanes.

/** @param {Recording} recording @returns {{part: Part, place: Place}[]} The parts that have a number. */
function pinsOf({ summary }) {
  return (summary.explanation?.parts ?? []).flatMap(part => (part.place ? [{ part, place: part.place }] : []));
}

/** Makes an element whose text has long lists of template arguments folded. Its tooltip has all. @param {string} tag @param {string} className @param {string} text */
function folded(tag, className, text) {
  const LONGEST = 24, opened = [];
  let short = "";
  for (const c of text) {
    if (c === "<") opened.push(short.length);
    const start = c === ">" && !short.endsWith("-") ? opened.pop() ?? 0 : 0;
    if (/[\w:]/.test(short[start - 1] ?? "") && short.length - start > LONGEST) short = `${short.slice(0, start)}<…`;
    short += c;
  }
  const made = element(tag, className, short);
  if (short !== text) made.title = text;
  return made;
}

/** @param {Frame} frame @returns {HTMLElement} */
function frameRow(frame) {
  const file = element("span", "file", frame.file);
  file.title = frame.path;
  const row = element("li", "", element("div", "frame", folded("span", frame.foreign ? "foreign" : "", frame.function), file));
  if (frame.source) row.append(element("code", "source", frame.source));
  return row;
}

/** The place that each button of the panel goes to. @type {WeakMap<Element, Place>} */
const links = new WeakMap();

/** @param {State} state @param {Part[]} parts @param {(index: number) => string} label Of each part that has a place. @returns {HTMLElement[]} */
function partRows(state, parts, label) {
  /** @param {Place} place @param {string} text @param {(Node | string)[]} children @returns {HTMLElement} */
  const link = (place, text, ...children) => {
    const button = element("button", "", ...children);
    button.addEventListener("click", () => state.choose(state.placeChoice(place, text)));
    links.set(button, place);
    return button;
  };
  let pins = 0;
  return parts.map(({ title, text, place, bad, frames, items }) => {
    const heading = folded("span", "", title), section = element("section", bad ? "part bad" : "part");
    if (title) section.append(element("h3", "", place ? link(place, title, element("span", "pin", label(pins++)), heading) : heading));
    if (text) section.append(folded("p", "", text));
    if (frames?.length) section.append(element("ol", "frames", ...frames.map(frameRow)));
    if (items?.length) {
      section.append(element("ul", "items", ...items.map(item => {
        const code = element("code", "", item.text);
        return element("li", "", item.place ? link(item.place, item.text, code) : code);
      })));
    }
    return section;
  });
}

/** Marks the buttons that lead to a selection, and shows the one that it was made from. @param {Choice} choice */
function followInPanel(choice) {
  for (const button of byId("explanation").querySelectorAll(".part button")) {
    button.setAttribute("aria-current", `${links.get(button)?.position === choice.position}`);
    if (links.get(button) !== choice.place) continue;
    // Of a step that is taller than the panel, the title is what must show.
    if (button.parentElement?.tagName === "H3") button.closest("section")?.scrollIntoView({ block: "nearest" });
    button.scrollIntoView({ block: "nearest" });
  }
}

/** @param {State} state */
function showExplanation(state) {
  const { explanation, processes } = state.recording.summary, aside = byId("explanation");
  state.followers.push(followInPanel);
  if (!explanation) return;
  // Of a compiler's many arguments, the file says which one this is.
  const { pid, args } = explanation, name = [baseName(args[0] ?? ""), processes.length > 1 ? fileOf(args) : ""].join(" ").trim();
  const outcome = element("h2", "", `Process ${pid}${name && ` (${name})`} ${explanation.outcome}`);
  outcome.title = args.join(" ");
  aside.hidden = false;
  aside.append(element("div", explanation.failed ? "verdict failed" : "verdict", outcome, folded("p", "", explanation.verdict)),
    ...partRows(state, explanation.parts ?? [], i => `${i + 1}`));
}
