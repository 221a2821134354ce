// The study, and what it gives at a tolerance. Ridgeline ranked the trials; this only looks the winner up.

const study = JSON.parse(byId("study").textContent);
const real = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);

const trials = study.trials;
trials.forEach((trial, index) => {
  trial.index = index;
  const precision = settingsOf(trial.route).find((setting) => setting.startsWith("-precision="));
  trial.precision = precision?.split("=")[1] ?? "default";
});
const trialOf = new Map(trials.map((trial) => [trial.id, trial]));
const measured = trials.filter((trial) => trial.measured);
const standard = trialOf.get(study.default);
const gate = study.gate;
const ownLimits = gate.tolerances.map((tolerance) => real(tolerance.limit));

/** The study's tolerance, if it is one number for all outputs. Else null. */
const ownTolerance = gate.tolerances.every((t, i) => t.metric === study.metric && ownLimits[i] === ownLimits[0])
  ? ownLimits[0]
  : null;

/** What the reader has chosen. A tolerance of null stands for the study's own, output by output. */
const choice = { metric: null, tolerance: null };

function chooseAsTuned() {
  const metric = study.metrics.find(({ name }) => name === study.metric);
  choice.metric = metric ?? study.metrics[0];
  choice.tolerance = metric ? ownTolerance : null;
}

/** The worst output's. A study that holds no one metric for all outputs has only its own losses. */
const lossOf = (trial) =>
  choice.metric ? real(choice.metric.losses[trial.index]) : largest(trial.losses.map(real));
const frontier = () => (choice.metric?.frontier ?? []).map((id) => trialOf.get(id));

function winner() {
  if (choice.tolerance === null) return trialOf.get(study.winner);
  return frontier().find((trial) => lossOf(trial) <= choice.tolerance);
}

const FAILURES = {
  refused: "It does not apply",
  failed: "It could not be built or run",
  crashed: "It crashed its worker",
  hung: "It hung",
  out_of_memory: "It ran out of memory",
};

function lossMiss(trial, output, metric, loss, limit) {
  if (loss <= limit) return [];
  const shown = Number(lossText(loss)) > limit ? lossText(loss) : exactText(loss);
  const bound = trial.bounded ? " as its bound for new inputs" : "";
  return [`Output '${output}' has ${metric} loss ${shown}${bound}, over ${exactText(limit)}`];
}

/** Why a trial may not win, in sentences. There are none if it is eligible. */
function exclusions(trial) {
  if (!trial.measured) return [[FAILURES[trial.status] ?? trial.status, trial.reason].filter(Boolean).join(": ")];
  const { metric, tolerance } = choice;
  const reasons =
    tolerance === null
      ? gate.tolerances.flatMap((t, i) => lossMiss(trial, t.output, t.metric, real(trial.losses[i]), ownLimits[i]))
      : lossMiss(trial, study.outputs[metric.outputs[trial.index]], metric.name, lossOf(trial), tolerance);
  if (trial.reason && reasons.length > 0 && lossOf(trial) === Infinity)
    reasons.push(trial.reason[0].toUpperCase() + trial.reason.slice(1));
  if (trial.ms > real(gate.max_ms))
    reasons.push(`It takes ${timeText(trial.ms)}, over --max-latency of ${gate.max_ms} ms`);
  if (trial.memory > real(gate.max_memory))
    reasons.push(`It needs ${sizeText(trial.memory)}, over --max-memory of ${sizeText(gate.max_memory)}`);
  if (!trial.competes) reasons.push("It is outside the routes that the study's last run was given");
  return reasons;
}

const isEligible = (trial) => exclusions(trial).length === 0;

/** The shortest tolerance of at least two digits at which a trial of the frontier wins. */
function toleranceFor(trial) {
  const steps = frontier();
  const faster = steps[steps.indexOf(trial) - 1];
  const loss = Math.max(lossOf(trial), 0);
  for (let digits = 2; digits < 16 && loss > 0 && loss < Infinity; ++digits) {
    const unit = 10 ** (Math.floor(Math.log10(loss)) - digits + 1);
    const above = Number((Math.ceil(loss / unit) * unit).toPrecision(digits));
    if (above >= loss && (!faster || above < lossOf(faster))) return above;
  }
  return loss;
}

function pickCommand() {
  const words = ["ridgeline", "pick", ...study.pick];
  if (choice.tolerance !== null) {
    words.push("--tolerance", exactText(choice.tolerance));
    if (choice.metric.name !== study.metric) words.push("--metric", choice.metric.name);
  }
  const quoted = (word) => (/^[\w./+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return [...words, "-o", "picked.engine"].map(quoted).join(" ");
}
