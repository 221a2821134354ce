// Where the winner differs most from its references.

function showSamples() {
  const best = winner() ?? standard;
  const sheet = study.sheets[best.id].samples;
  show("sample-note", sheet ? `Trial ${best.id} on ${sheet.count < sheet.total ? `the first ${sheet.count} of ` : ""}`
    + `${counted(sheet.total, "sample")}. A bound for new inputs is higher than these losses.` : study.sample_note);
  show("worst", sheet && (sheet.worst.length === 0 ? html("p", {}, "Every output equals its reference.")
    : table(["Sample", "Its worst output", "Metric", ">Loss"], sheet.worst.map((one) =>
      [html("code", {}, one.sample), html("code", {}, one.output), one.metric, lossText(real(one.loss))]))));
  show("labels", sheet?.labels > 0 && [
    html("p", {}, html("b", {}, `${sheet.changed_count} of ${counted(sheet.labels, "top-1 label")} changed.`),
      sheet.changed.length < sheet.changed_count && ` These are the first ${sheet.changed.length}.`),
    sheet.changed.length > 0 && table(["Sample", "Output", ">Row", ">Reference", `>Trial ${best.id}`],
      sheet.changed.map((one) => [html("code", {}, one.sample), html("code", {}, one.output),
        ...[one.row, one.reference, one.given].map(String)]))]);
}
