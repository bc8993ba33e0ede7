// Draws what `railyard report --json` prints.
"use strict";
const MOST_ROWS = 100;
const fixed = (digits) => (value) =>
  value.toLocaleString("en-US", {minimumFractionDigits: digits, maximumFractionDigits: digits});
const percent = (share) => `${Math.round(100 * share)}%`;
const span = (s) => (s < 120 ? `${Math.round(s)} s` : s < 7200 ? `${Math.round(s / 60)} min`
  : s < 172800 ? `${fixed(1)(s / 3600)} h` : `${fixed(1)(s / 86400)} days`);

const MEASURES = {
  distinct_jobs: ["Jobs", fixed(0)],
  jobs: ["Runs", fixed(0)],
  gpu_hours: ["GPU-hours", fixed(1)],
  lost_gpu_hours: ["GPU-hours lost", fixed(1)],
  pair_hops: ["Pair hops", fixed(3)],
  excess_pair_hops: ["Excess hops", fixed(3)],
  ideal_share: ["Ideal", percent],
  aligned_share: ["Aligned", percent],
  sick_share: ["On a sick rail", percent],
  slowdown: ["Slowdown, by a model", fixed(3)],
  jobs_that_avoided: ["Runs kept off a sick rail", fixed(0)],
  mean_queue_s: ["Mean time in the queue", span],
  jobs_that_waited: ["Runs that chose to wait", fixed(0)],
  mean_wait_s: ["Mean chosen wait", span],
  waited_s: ["Total chosen wait", span],
  longest_wait_s: ["Longest chosen wait", span],
  held_gpu_hours: ["GPU-hours held idle", fixed(1)],
};
const OF_TRAFFIC = {
  sent_tb: ["Terabytes sent", fixed(3)],
  waits_per_kb: ["Waits for each kilobyte", fixed(2)],
  times_first_row: ["Times the least slowed jobs' waits", fixed(2)],
};
const COLUMNS = {...MEASURES, ...OF_TRAFFIC};
const titleOf = (key) => COLUMNS[key][0];
const shown = (key, value) => (value == null ? "-" : COLUMNS[key][1](value));
const largest = (key, values) => (key.endsWith("_share") ? 1 : Math.max(0, ...values.map((v) => v ?? 0)));

function bar(className, side, share) {
  const element = make("b", className);
  element.style[side] = `${100 * (share || 0)}%`;
  return element;
}

const inShadow = (sums) => sums?.shadow_jobs > 0;
// The steps in which Railyard began to place jobs after it had only watched.
const shadowEnds = [];
let watching = false;
for (const sums of data.by_time.filter((step) => step.jobs > 0)) {
  const placing = sums.jobs > sums.shadow_jobs;
  if (watching && placing) shadowEnds.push(sums.start);
  watching = !placing;
}

// Each series is a name and a function from a step's sums to the object that holds the measure.
function plot(key, series = [["", (sums) => sums]]) {
  const colors = ["first", "second"];
  const byStart = new Map(data.by_time.map((sums) => [sums.start, sums]));
  const valuesAt = (start) => series.map(([, pick]) => byStart.has(start) ? pick(byStart.get(start))?.[key] : null);
  const starts = [];
  for (let t = data.by_time[0].start; t <= data.by_time.at(-1).start; t += data.step_s) starts.push(t);
  const top = largest(key, starts.flatMap(valuesAt));
  const steps = make("div", "steps", ...starts.map((start) => {
    const values = valuesAt(start);
    const step = make("div", "step", ...values.map((value, i) => bar(colors[i], "height", value / top)));
    step.classList.toggle("in-shadow", inShadow(byStart.get(start)));
    step.classList.toggle("after-shadow", shadowEnds.includes(start));
    step.title = `${utc(start)}: ${values.map((v, i) => `${series[i][0]} ${shown(key, v)}`.trim()).join(", ")}`;
    return step;
  }));
  steps.setAttribute("role", "img");
  steps.setAttribute("aria-label", `${titleOf(key)} over time, at most ${shown(key, top)}`);
  const legend = series.length === 1 ? [] : series.map(([name], i) => make("small", "", make("b", colors[i]), name));
  const ends = (className, ...texts) => make("div", className, ...texts.map((text) => make("span", "", text)));
  return make("figure", "",
    make("figcaption", "", titleOf(key), ...legend),
    make("div", "plot", ends("scale", shown(key, top), "0"), steps,
         ends("times", utc(starts[0]), `steps of ${span(data.step_s)}`, utc(starts.at(-1) + data.step_s))));
}

// All rows are sorted before the first are taken. Names rise at first, and figures fall.
function table(heading, allRows, keys, sortKey = null, reversed = false) {
  const byName = new Intl.Collator("en", {numeric: true}).compare;
  const order = (a, b) => (sortKey === "name" ? byName(a.name, b.name) : (b[sortKey] ?? -1) - (a[sortKey] ?? -1));
  const rows = [...allRows].sort((a, b) => (reversed ? order(b, a) : order(a, b))).slice(0, MOST_ROWS);
  const tops = keys.map((key) => largest(key, rows.map((row) => row[key])));
  const cell = (row) => (key, i) => make("div", "", shown(key, row[key]), bar("first", "width", row[key] / tops[i]));
  const headings = ["name", ...keys].map((key, column) => {
    const button = make("button", "", key === "name" ? heading : titleOf(key)), th = make("th", "", button);
    if (key === sortKey) th.setAttribute("aria-sort", (key === "name") === reversed ? "descending" : "ascending");
    button.onclick = () => {
      const sorted = table(heading, allRows, keys, key, key === sortKey && !reversed);
      element.replaceWith(sorted);
      sorted.querySelectorAll("th button")[column].focus();
    };
    return th;
  });
  const caption = `The first ${rows.length} of ${allRows.length} in this order.`;
  const element = make("table", "", ...(allRows.length > rows.length ? [make("caption", "", caption)] : []),
    make("tr", "", ...headings), ...rows.map((row) => tableRow("td", "", [row.name, ...keys.map(cell(row))])));
  return element;
}

function drawShadow(shadow) {
  const keys = ["pair_hops", "excess_pair_hops", "ideal_share", "aligned_share", "sick_share", "slowdown"];
  const rows = [{name: "Stock Slurm", ...shadow.stock}, {name: "Railyard", ...shadow.railyard}];
  const outcome = `Railyard's choice was better for ${shadow.better} and worse for ${shadow.worse}, ` +
                  `and ${shadow.jobs_that_would_wait} would have waited for it.`;
  fill("shadow", make("h2", "", "In shadow mode", make("small", "", `an estimate for ${count(shadow.jobs, "multi-node run")}; stock Slurm placed them`)),
       table("Choice", rows, keys), outcome);
}

function drawReport() {
  const total = (key) => make("div", "", make("strong", "", shown(key, data[key])), titleOf(key));
  fill("totals", ...["distinct_jobs", "gpu_hours", "excess_pair_hops", "aligned_share", "jobs_that_avoided",
                     "jobs_that_waited", "mean_wait_s", "waited_s", "held_gpu_hours"].map(total));
  if (data.shadow) drawShadow(data.shadow);
  if (data.measured.length > 0) {
    fill("measured", make("h2", "", "Measured waiting", make("small", "", "it should rise with the predicted slowdown")),
         table("Predicted", data.measured, ["jobs", "slowdown", ...Object.keys(OF_TRAFFIC)]));
  }
  const choices = data.shadow
    ? [["as placed", (sums) => sums], ["Railyard's choice", (sums) => sums.shadow?.railyard]] : undefined;
  fill("plots", plot("gpu_hours"), plot("lost_gpu_hours"), plot("excess_pair_hops", choices), plot("aligned_share", choices),
       plot("sick_share", choices), plot("mean_queue_s"), plot("held_gpu_hours"));
  const ends = shadowEnds.map((start) => ` The line marks the end of shadow mode, in the step from ${utc(start)}.`);
  const key = `Hatched steps of the plots ran in shadow mode.${ends.at(-1) ?? ""}`;
  fill("conclusion", ...[...data.conclusion, ...(inShadow(data) ? [key] : [])].map((text) => make("p", "", text)));
  const parts = {by_chooser: "Chosen by", by_partition: "Partition", by_size: "Nodes", by_user: "User"};
  fill("tables", ...Object.entries(parts).map(([key, heading]) =>
    make("section", "", table(heading, data[key], Object.keys(MEASURES), key === "by_size" ? null : "lost_gpu_hours"))));
}

document.title = byId("heading").textContent = `Placement report${data.filter ? `: only ${data.filter}` : ""}`;
if (data.unreadable_records > 0) {
  fill("damaged", `Left out: ${count(data.unreadable_records, "record")}, damaged or from a newer Railyard.`);
}
byId("summary").textContent = data.first === null
  ? "No job with a verdict ran in this period."
  : `${count(data.jobs, "run")} of ${count(data.distinct_jobs, "job")} from ${utc(data.first)} to ${utc(data.last)} UTC`;
if (data.first !== null) drawReport();
