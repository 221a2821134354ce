// Ties the controls to the choice, and the choice to all that depends on it.

let axis;
let shownWinner = null;

/** `source` is the control that made the choice, which is left as the reader has it. */
function showChoice(source) {
  const { tolerance } = choice;
  const text = tolerance === null ? "" : exactText(tolerance);
  if (source !== "slider") byId("slider").value = axis.stops.findIndex((stop) => stop >= (tolerance ?? 0));
  if (source !== "tolerance") byId("tolerance").value = text;
  byId("slider").setAttribute("aria-valuetext", text || "as tuned");
  byId("tolerance").setAttribute("aria-invalid", false);
  show("command", pickCommand());
  show("copy", "Copy");
  drawPlot(axis);
  showVerdict();
  showExcluded();
  showTrials();
  const best = winner();
  for (const row of byId("frontier").querySelectorAll("[data-trial]"))
    row.classList.toggle("chosen", Number(row.dataset.trial) === best?.id);
  if (best !== shownWinner) {
    showLayers();
    showSamples();
  }
  shownWinner = best;
}

function choose(tolerance, source) {
  choice.tolerance = tolerance;
  showChoice(source);
}

function showMetric() {
  axis = lossAxis();
  byId("metric").value = choice.metric?.name;
  showFrontier(choose);
  showEffects();
  showChoice();
}

byId("slider").max = STOPS;
byId("slider").oninput = (event) => choose(axis.stops[event.target.value], "slider");
byId("tolerance").placeholder = "as tuned";
byId("tolerance").oninput = (event) => {
  const text = event.target.value.trim();
  const valid = /^(inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/.test(text);
  if (valid) choose(real(text), "tolerance");
  event.target.setAttribute("aria-invalid", !valid);
};
// A number means little under another metric, so the tolerance becomes the winner's own loss there.
byId("metric").onchange = (event) => {
  const best = winner() ?? standard;
  choice.metric = study.metrics.find(({ name }) => name === event.target.value);
  choice.tolerance = frontier().includes(best) ? toleranceFor(best) : Math.max(lossOf(best), 0);
  showMetric();
};
byId("reset").onclick = () => {
  chooseAsTuned();
  showMetric();
};
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("command"));
  navigator.clipboard?.writeText(pickCommand()).then(() => show("copy", "Copied"));
};
byId("order").onchange = showLayers;
byId("all").ontoggle = showTrials;
onresize = onbeforeprint = () => drawPlot(axis);

show("metric", study.metrics.map(({ name }) => html("option", {}, name)));
for (const id of ["slider", "tolerance", "metric"]) byId(id).disabled = study.metrics.length === 0;
showHeader();
showLegend();
showValidity();
chooseAsTuned();
showMetric();
