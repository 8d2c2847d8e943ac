// The explanation beside the lanes.

/** @param {Recording} recording @returns {{part: Part, place: Place}[]} The parts that have a number. */
function pinsOf({ summary }) {
  return (summary.explanation?.parts ?? []).flatMap(part => (part.place ? [{ part, place: part.place }] : []));
}

/** @param {Frame} frame @returns {HTMLElement} */
function frameRow(frame) {
  const file = element("span", "file", frame.file);
  file.title = frame.path;
  const row = element("li", "", element("div", "frame", element("span", frame.foreign ? "foreign" : "", frame.function), file));
  if (frame.source) row.append(element("code", "source", frame.source));
  return row;
}

/** @param {State} state */
function showExplanation(state) {
  const { explanation } = state.recording.summary, aside = byId("explanation");
  if (!explanation) return;
  /** @type {Map<HTMLElement, Place>} */
  const links = new Map();
  /** @param {Place} place @param {string} text @param {(Node | string)[]} children @returns {HTMLElement} */
  const link = (place, text, ...children) => {
    const button = element("button", "", ...children);
    button.addEventListener("click", () => state.choose(state.placeChoice(place, text)));
    links.set(button, place);
    return button;
  };
  state.followers.push(choice => links.forEach((place, button) => button.setAttribute("aria-current", `${place.position === choice.position}`)));

  aside.hidden = false;
  aside.append(element("div", explanation.failed ? "verdict failed" : "verdict",
    element("h2", "", explanation.outcome), element("p", "", explanation.verdict)));
  let pins = 0;
  for (const { title, text, place, bad, frames, items } of explanation.parts ?? []) {
    const heading = place ? link(place, title, element("span", "pin", `${++pins}`), title) : title;
    const section = element("section", bad ? "part bad" : "part");
    if (title) section.append(element("h3", "", heading));
    if (text) section.append(element("p", "", text));
    if (frames?.length) section.append(element("ol", "frames", ...frames.map(frameRow)));
    if (items?.length) {
      section.append(element("ul", "items", ...items.map(item => {
        const code = element("code", "", item.text);
        return element("li", "", item.place ? link(item.place, item.text, code) : code);
      })));
    }
    aside.append(section);
  }
}
