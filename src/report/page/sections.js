// The verdict, and the tables below the plot.

const ENDINGS = {
  unfinished: "the run has not finished",
  searched: "the search finished",
  budget: "the budget ended the search",
  interrupted: "it was interrupted",
  worker_lost: "it lost its workers",
};

function showHeader() {
  const name = study.model.path.split("/").at(-1);
  document.title = `${name}: Ridgeline report`;
  show("model", name);
  const time = study.seconds > 0 ? `${study.seconds.toFixed(0)} s, and ` : "";
  show("run", [study.conditions.device, study.conditions.samples,
    `${counted(trials.length, "trial")} by ${study.search} search`, time + ENDINGS[study.ending]].join("  ·  "));
}

function showVerdict() {
  const best = winner();
  const at = choice.tolerance === null ? "the study's tolerances" : `tolerance ${exactText(choice.tolerance)}`;
  byId("verdict").dataset.winner = best?.id ?? "";
  if (!best) {
    const nearest = frontier().at(-1);
    return show("verdict", html("p", { class: "eyebrow" }, `At ${at}`),
      html("p", { class: "headline bad" }, "No route is eligible"),
      html("p", {}, nearest ? `The most exact is trial ${nearest.id}. ${exclusions(nearest).join(". ")}.`
        : "Every route breaks the study's bound on latency or memory, or its tolerances."),
      note("The command below would exit with 3."));
  }
  const row = (name, figure) => [name, figure(standard), html("b", {}, figure(best))];
  show("verdict", html("p", { class: "eyebrow" }, `The winner at ${at}`),
    html("p", { class: "headline" }, timesText(best.speedup), html("small", {}, " the default route's speed")),
    table(["", ">Default", `>Trial ${best.id}`], [
      row("Latency", (trial) => timeText(trial.ms)),
      row(best.bounded ? "Loss, as a bound for new inputs" : "Loss", (trial) => lossText(lossOf(trial))),
      row("Memory", (trial) => sizeText(trial.memory))]),
    html("p", {}, best === standard ? "The default route wins: no eligible route was faster beyond noise."
      : routeMarks(study.sheets[best.id].route)),
    note(best.coverage),
    best !== standard && !best.finalist &&
      note("It was not timed again in the finals. Tuning at this tolerance may find a faster route."));
}

const figuresOf = (trial) =>
  trial.measured ? [timeText(trial.ms), timesText(trial.speedup), lossText(lossOf(trial))] : ["", "", ""];

function showFrontier(choose) {
  const steps = frontier().reverse();
  const list = table([">From tolerance", ">Trial", ">Latency", ">Speed-up", ">Loss", ">Memory", "Route"],
    steps.map((trial) => [html("b", {}, exactText(toleranceFor(trial))), String(trial.id), ...figuresOf(trial),
      sizeText(trial.memory), routeMarks(study.sheets[trial.id].route)]));
  steps.forEach((trial, i) => {
    const row = list.tBodies[0].rows[i];
    row.tabIndex = 0;
    row.dataset.trial = trial.id;
    row.onclick = () => choose(toleranceFor(trial));
    row.onkeydown = (event) => event.key === "Enter" && row.click();
  });
  show("frontier", steps.length > 0 ? list : "No one tolerance on all outputs gives a winner.");
}

function showEffects() {
  const name = (effect) => `-${effect.knob}${effect.glob ? `@${effect.glob}` : ""}=${effect.to}`;
  const acting = study.effects.filter((effect) => effect.pair).sort((a, b) => b.speedup - a.speedup);
  const widest = Math.max(largest(acting.map((effect) => Math.abs(Math.log(effect.speedup)))), 0.1);
  const rows = acting.map((effect) => {
    const length = (50 * Math.log(effect.speedup)) / widest;
    const tone = !effect.clear ? "fp32" : length > 0 ? "accent" : "bad";
    const style = `--colour: var(--${tone}); left: ${50 + Math.min(length, 0)}%; width: ${Math.abs(length)}%`;
    const [before, after] = effect.pair.map((id) => lossText(lossOf(trialOf.get(id))));
    return [
      [settingMark(name(effect)), html("span", { class: "note" }, effect.from && `from ${effect.from}`), note(effect.help)],
      html("div", { class: "track" }, html("div", { style })),
      [html(effect.clear ? "b" : "span", {}, timesText(effect.speedup)),
        note(effect.clear ? `± ${(100 * effect.noise).toFixed(1)}%` : "within noise")],
      before === after ? html("span", { class: "quiet" }, "unchanged") : `${before} → ${after}`,
      [effect.pair.join(" → "), effect.pairs > 1 && note(`of ${effect.pairs} pairs`)]];
  });
  show("effects", rows.length > 0 ? table(["Change", "Slower | faster", ">Speed", ">Loss", ">Trials"], rows)
    : "No two trials differ in one knob that changed the plan.");
  const others = (words, paired) => {
    const names = study.effects.filter((effect) => !effect.pair && effect.pairs > 0 === paired).map(name);
    return names.length > 0 && html("p", {}, html("span", { class: "quiet" }, words), names.map(settingMark));
  };
  show("idle", others("Left the plan as it was: ", true), others("Tried only beside other changes: ", false));
}

function showExcluded() {
  const excluded = trials.filter((trial) => !isEligible(trial));
  excluded.sort((a, b) => (b.speedup ?? Infinity) - (a.speedup ?? Infinity) || a.id - b.id);
  show("eligible", `${trials.length - excluded.length} of ${counted(trials.length, "route")} eligible`);
  show("excluded-note", excluded.length === 0 ? "None at this tolerance."
    : `${excluded.length} of ${trials.length} at this tolerance: any that failed, then the fastest first.`);
  show("excluded", excluded.length > 0 && table([">Trial", ">Speed-up", "Route", "Why"],
    excluded.map((trial) => [String(trial.id), trial.measured && timesText(trial.speedup), routeMarks(trial.route),
      exclusions(trial).map((reason) => html("div", {}, reason))])));
}

function showTrials() {
  const best = winner();
  const status = (trial) => (trial === best ? "winner" : isEligible(trial) ? "eligible" : "excluded");
  show("trials", byId("all").open && table([">Trial", ">Latency", ">Speed-up", ">Loss", ">Memory", ">Status", "Route"],
    trials.map((trial) => [String(trial.id), ...figuresOf(trial), trial.measured && sizeText(trial.memory),
      status(trial), [routeMarks(trial.route), trial.same_as > 0 && note(`the plan of trial ${trial.same_as}`)]])));
}

function showValidity() {
  const first = ["device", "threads", "multiprocessors", "shapes", "samples", "samples' hash"];
  const names = distinct([...first, ...Object.keys(study.conditions)]).filter((name) => name in study.conditions);
  const bounds = gate.tolerances.map((t, i) => `${t.output}: ${t.metric} at most ${exactText(ownLimits[i])}`);
  if (real(gate.max_ms) < Infinity) bounds.push(`latency at most ${gate.max_ms} ms`);
  if (real(gate.max_memory) < Infinity) bounds.push(`memory at most ${sizeText(gate.max_memory)}`);
  show("validity",
    /random/.test(study.conditions.samples) &&
      html("p", { class: "bad" }, "The samples were random inputs, which say little of the loss on real ones."),
    table([], [
      ["model", [study.model.path, note(`hash ${study.model.hash}`)]],
      ...names.map((name) => [name, study.conditions[name]]),
      ["tuned for", bounds.map((bound) => html("div", {}, bound))]]),
    study.other_trials > 0 &&
      html("p", {}, `Left out: ${counted(study.other_trials, "trial")} made under other conditions.`));
}
