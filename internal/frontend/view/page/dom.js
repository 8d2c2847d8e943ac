// Elements, canvases and the wording of numbers.

/** @param {string} id @returns {HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes an element. Strings among its children become text, never markup.
 * @param {string} tag @param {string} className @param {(Node | string)[]} children @returns {HTMLElement}
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Sizes and clears a canvas, for drawing in CSS pixels.
 * @param {string} id @param {number} width @param {number} height @returns {CanvasRenderingContext2D}
 */
function freshCanvas(id, width, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId(id));
  canvas.width = Math.floor(width * devicePixelRatio);
  canvas.height = Math.floor(height * devicePixelRatio);
  canvas.style.width = `${canvas.width / devicePixelRatio}px`;
  canvas.style.height = `${canvas.height / devicePixelRatio}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

/** @type {Map<string, string>} */
const styleCache = new Map();

/** @param {string} name A variable of style.css. @returns {string} */
function styled(name) {
  let value = styleCache.get(name);
  if (!value) styleCache.set(name, (value = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`)));
  return value;
}

/**
 * Writes as much of a text as fits in a width, and returns the width that it took.
 * @param {CanvasRenderingContext2D} pen @param {string} text @param {number} x @param {number} y @param {number} room
 * @returns {number}
 */
function fitText(pen, text, x, y, room) {
  let shown = text.slice(0, 400), width = pen.measureText(shown).width;
  for (let keep = Math.floor(shown.length * room / width); width > room; keep--) {
    if (keep < 4) return 0;
    shown = `${text.slice(0, keep - 1)}…`;
    width = pen.measureText(shown).width;
  }
  pen.fillText(shown, x, y);
  return width;
}

/** @param {number} value @param {number} low @param {number} high @returns {number} */
function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}

/**
 * @param {number} ns @param {number} step What the last digit must tell apart.
 * @param {number} size What the unit must suit. @returns {string}
 */
function formatTime(ns, step = Math.max(ns / 100, 1), size = ns) {
  const [scale, unit] = size >= 1e9 ? [1e9, "s"] : size >= 1e6 ? [1e6, "ms"] : size >= 1e3 ? [1e3, "µs"] : [1, "ns"];
  return `${(ns / scale).toFixed(clamp(Math.ceil(Math.log10(scale / step) - 1e-9), 0, 9))} ${unit}`;
}

/** @param {number} n @param {string} noun @returns {string} */
function counted(n, noun, plural = `${noun}s`) {
  return `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;
}
