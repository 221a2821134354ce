// The default route's layers beside the winner's.

/** Routes fuse differently, so a row is the least set of layers that does the same ONNX nodes' work in both. */
function matchLayers(before, after) {
  const parents = new Map();
  const root = (node) => {
    while (parents.has(node)) node = parents.get(node);
    return node;
  };
  const first = (layer) => root(layer.nodes[0] ?? layer.name);
  for (const layer of [...before, ...after]) {
    for (const node of layer.nodes) {
      if (root(node) !== first(layer)) parents.set(root(node), first(layer));
    }
  }
  const rows = new Map();
  for (const [side, layers] of Object.entries({ before, after })) {
    for (const layer of layers) {
      if (!rows.has(first(layer))) rows.set(first(layer), { before: [], after: [] });
      rows.get(first(layer))[side].push(layer);
    }
  }
  return [...rows.values()];
}

const timeOf = (layers) => sum(layers.map((layer) => layer.ms));
const floorOf = (layers) => sum(layers.map((layer) => layer.floor));
const distinct = (values) => [...new Set(values)];
const precisionsOf = (layers) => distinct(layers.map((layer) => layer.precision));

/** A bar for the layers' time, divided by precision. */
function stack(layers, longest) {
  return html("div", { class: "stack" }, precisionsOf(layers).sort().map((precision) => {
    const ms = timeOf(layers.filter((layer) => layer.precision === precision));
    return html("div", { style: `${colour(precision)} width: ${(100 * ms) / longest}%`,
      title: `${precision}: ${timeText(ms)}` });
  }));
}

function sideCell(layers, longest) {
  if (layers.length === 0) return note("no layer of its own");
  const details = layers.map((layer) =>
    [`${layer.name}: ${layer.op}, ${layer.precision}`, layer.ms && timeText(layer.ms), layer.tactic, layer.reason]
      .filter(Boolean).join("\n    "));
  const kinds = distinct(layers.map((layer) => layer.tactic.split(":")[0])).join(", ");
  return html("div", { title: details.join("\n") },
    html("div", { class: "heading" },
      html("span", {}, precisionsOf(layers).map((precision) => [precisionMark(precision), " "]),
        html("span", { class: "note" }, layers.length > 1 ? `${layers.length} layers: ${kinds}` : kinds)),
      longest > 0 && html("span", { class: "figure" }, timeText(timeOf(layers)))),
    longest > 0 && stack(layers, longest),
    floorOf(layers) > 0 && html("div", { class: "note floor" },
      `${timesText(timeOf(layers) / floorOf(layers))} its floor of ${timeText(floorOf(layers))}`));
}

function nameCell({ before, after }) {
  const layers = before.length > 0 ? before : after;
  const nodes = distinct([...before, ...after].flatMap((layer) => layer.nodes));
  const what = distinct(layers.map((layer) => layer.op)).join(", ");
  const kept = distinct(after.filter((layer) => layer.held_back).map((layer) => layer.reason));
  return [html("code", {}, layers[0].name),
    html("div", { class: "note", title: nodes.join("\n") },
      nodes.length > 1 ? `${what}, for ${nodes.length} ONNX nodes` : what),
    kept.map(note)];
}

function showLayers() {
  const best = winner() ?? standard;
  const sheet = study.sheets[best.id];
  const timed = sheet.ms.length > 0;
  const before = study.sheets[standard.id].layers.map((layer, i) => ({ ...layer, ms: sheet.default_ms[i] }));
  const after = sheet.layers.map((layer, i) => ({ ...layer, ms: sheet.ms[i], floor: sheet.floor_ms[i] }));
  const sides = [["Default", before], [best === standard ? "Default" : `Trial ${best.id}`, after]];
  const whole = Math.max(timeOf(before), timeOf(after));
  show("layer-note", best === standard && "No other route wins at this tolerance. ", study.layer_note);
  show("totals", timed && sides.map(([name, layers]) => [html("b", {}, name), stack(layers, whole),
    html("span", { class: "figure" }, `${timeText(timeOf(layers))} in ${counted(layers.length, "layer")}`)]));

  const rows = matchLayers(before, after);
  const slower = (row) => Math.max(timeOf(row.before), timeOf(row.after));
  const longest = timed ? largest(rows.map(slower)) : 0;
  if (timed && byId("order").value === "time") rows.sort((a, b) => slower(b) - slower(a));
  const excess = (row) => timeOf(row.after) - floorOf(row.after);
  if (timed && byId("order").value === "floor") rows.sort((a, b) => excess(b) - excess(a));
  const gain = (row) => timeOf(row.before) / timeOf(row.after);
  show("layers", table(["Layer", "Before: the default route", `After: trial ${best.id}`, ">Speed-up"],
    rows.map((row) => [nameCell(row), sideCell(row.before, longest), sideCell(row.after, longest),
      gain(row) > 0 && gain(row) < Infinity && timesText(gain(row))])));
}
