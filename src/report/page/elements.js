// Building blocks. A string that is given to one always becomes text, never markup.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(byId("plot").namespaceURI, tag), attributes, children);

function show(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

/** A heading that starts with ">" is over figures. Each row is a list of cells. */
function table(headings, rows) {
  const kind = (i) => (headings[i]?.startsWith(">") ? { class: "figure" } : {});
  const head = html("tr", {}, headings.map((text, i) => html("th", kind(i), text.replace(">", ""))));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell, i) => html("td", kind(i), cell))));
  return html("table", {}, headings.length > 0 && html("thead", {}, head), html("tbody", {}, body));
}

const note = (text) => html("div", { class: "note" }, text);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const smallest = (values) => values.reduce((least, value) => Math.min(least, value), Infinity);

/** Exact, and as the command line reads it. */
function exactText(value) {
  if (value === Infinity) return "inf";
  return value !== 0 && Math.abs(value) < 1e-4 ? value.toExponential() : String(value);
}

const lossText = (loss) => exactText(Number(loss.toPrecision(3)));
const timesText = (factor) => `${factor.toFixed(2)}×`;

function timeText(ms) {
  if (ms >= 1000) return `${ms.toFixed(0)} ms`;
  return ms < 0.9995 ? `${(ms * 1000).toPrecision(3)} µs` : `${Number(ms.toPrecision(4))} ms`;
}

function sizeText(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

const PRECISIONS = ["fp32", "tf32", "fp16", "bf16", "int8", "fp8"];
const colour = (precision) => `--colour: var(--${PRECISIONS.includes(precision) ? precision : "fp32"});`;
const precisionMark = (precision, text = precision) =>
  html("span", { class: "precision", style: colour(precision) }, text);

const settingsOf = (route) => route.match(/(?:"(?:\\.|[^"\\])*"|\S)+/g) ?? [];
const settingMark = (text) => [html("code", { class: "setting" }, text), " "];
const routeMarks = (route) => (route ? settingsOf(route).map(settingMark) : "the default route");
