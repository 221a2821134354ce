// The plot of speed against error, and the axis that it shares with the slider.

const MARGIN = { left: 56, right: 16, top: 14, bottom: 44 };
const STOPS = 400;
/** The share of the axis at each end that sets 0 and infinity apart from the logarithmic part. */
const GUTTER = 0.07;
const MOST_DECADES = 16;

function lossAxis() {
  const own = choice.metric?.name === study.metric ? [ownTolerance] : [];
  const logs = [...measured.map(lossOf), ...own].filter((loss) => loss > 0 && loss < Infinity).map(Math.log10);
  const high = logs.length > 0 ? Math.floor(largest(logs)) + 1 : -1;
  const low = Math.max(Math.min(Math.floor(smallest(logs)), high - 3), high - MOST_DECADES);
  const span = (1 - 2 * GUTTER) / (high - low);
  const axis = {
    decades: Array.from({ length: high - low + 1 }, (_, i) => low + i),
    /** From 0 to 1. */
    place(loss) {
      if (loss <= 0 || loss === Infinity) return loss <= 0 ? 0 : 1;
      return Math.min(Math.max(GUTTER + (Math.log10(loss) - low) * span, 1 / STOPS), 1 - 1 / STOPS);
    },
  };
  // Each winner gets a stop of its own, however narrow its range of tolerances.
  const stops = Array.from({ length: STOPS + 1 }, (_, i) =>
    Number((10 ** (low + (i / STOPS - GUTTER) / span)).toPrecision(2)));
  stops[0] = 0;
  stops[STOPS] = Infinity;
  const wanted = [...frontier().map(toleranceFor), ...own].filter((loss) => loss > 0 && loss < Infinity);
  let taken = STOPS;
  for (const tolerance of wanted.sort((a, b) => b - a)) {
    taken = Math.max(Math.min(Math.round(axis.place(tolerance) * STOPS), taken - 1), 1);
    stops[taken] = tolerance;
  }
  axis.stops = stops.sort((a, b) => a - b);
  return axis;
}

function speedTicks() {
  const most = largest(measured.map((trial) => trial.speedup));
  const least = smallest(measured.map((trial) => trial.speedup));
  const range = Math.max(most - least, 0.2);
  const unit = 10 ** Math.floor(Math.log10(range / 6));
  const step = unit * [1, 2, 2.5, 5, 10].find((factor) => range / (unit * factor) <= 6);
  const first = Math.max(Math.floor((least - range * 0.06) / step), 0);
  const last = Math.ceil((most + range * 0.1) / step);
  return Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
}

function showTip(event, trial) {
  const figures = `${timeText(trial.ms)}, ${timesText(trial.speedup)}, loss ${lossText(lossOf(trial))}`;
  show("tip", html("b", {}, `Trial ${trial.id}: `), figures, html("p", {}, routeMarks(trial.route)),
    exclusions(trial).map((reason) => html("div", { class: "bad" }, reason)));
  const tip = byId("tip");
  tip.hidden = false;
  tip.style.left = "0";
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${event.clientY + 14}px`;
}

function drawPlot(axis) {
  const { width, height } = byId("plot").getBoundingClientRect();
  const [left, right] = [MARGIN.left, width - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const ticks = speedTicks();
  const x = (loss) => left + axis.place(loss) * (right - left);
  const y = (speedup) => bottom - ((speedup - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - top);
  const at = (trial) => ({ cx: x(lossOf(trial)), cy: y(trial.speedup) });
  const across = (kind, level) => svg("line", { class: kind, x1: left, x2: right, y1: level, y2: level });
  const upright = (kind, place) => svg("line", { class: kind, x1: place, x2: place, y1: top, y2: bottom });
  const text = (px, py, anchor, words, more = {}) =>
    svg("text", { x: px, y: py, "text-anchor": anchor, ...more }, words);

  const every = Math.ceil((axis.decades.length * 64) / (right - left));
  const marks = [0, ...axis.decades.filter((d) => d % every === 0).map((d) => Number(`1e${d}`)), Infinity];
  const metric = choice.metric ? `${choice.metric.name} loss` : "loss under the study's metrics";
  const frame = [
    ticks.map((tick) => [
      across("grid", y(tick)),
      text(left - 12, y(tick) + 4, "end", `${Number(tick.toPrecision(4))}×`),
    ]),
    marks.map((loss) => [upright("grid", x(loss)), text(x(loss), bottom + 17, "middle", exactText(loss))]),
    across("level", y(1)),
    text((left + right) / 2, bottom + 36, "middle", `Error: ${metric}, of the worst output`),
    text(-(top + bottom) / 2, 10, "middle", "Speed-up", { transform: "rotate(-90)" }),
  ];

  const steps = frontier().reverse().map(at);
  const path = steps.map(({ cx, cy }, i) => (i === 0 ? `M${cx},${cy}` : `H${cx}V${cy}`)).join("");
  const points = measured.map((trial) => {
    const point = svg("circle", { ...at(trial), r: 5, "data-trial": trial.id, style: colour(trial.precision),
      class: isEligible(trial) ? "trial" : "trial out" });
    point.onpointermove = (event) => showTip(event, trial);
    point.onpointerleave = () => (byId("tip").hidden = true);
    return point;
  });
  const label = (trial, words, rise) => {
    const { cx, cy } = at(trial);
    const side = cx > right - 130 ? -1 : 1;
    return text(cx + 12 * side, cy - rise, side < 0 ? "end" : "start", words, { class: "label" });
  };

  const best = winner();
  const limit = choice.tolerance === null ? null : x(choice.tolerance);
  show("plot",
    limit && svg("rect", { class: "within", x: left, y: top, width: limit - left, height: bottom - top }),
    frame,
    path && svg("path", { class: "ridge", d: `${path}H${right}` }),
    limit && upright("limit", limit),
    points,
    best !== standard && label(standard, "default", -17),
    best && [
      svg("circle", { ...at(best), r: 9, class: "ring" }),
      label(best, best === standard ? "winner: the default" : `winner: trial ${best.id}`, 10),
    ]);
}

function showLegend() {
  const used = ["default", ...PRECISIONS].filter((name) => measured.some((trial) => trial.precision === name));
  show("legend", used.map((name) => precisionMark(name, name === "default" ? "model's precision" : name)),
    html("span", {}, "○ excluded"), html("span", {}, html("b", { class: "good" }, "— "), "the winners"));
}
