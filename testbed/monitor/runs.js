// The page of a run, or of the runs below a folder: progress, training curves, and results once there are any.

import { axis, byId, element, follow, plot, setStatus } from "./page.js";

const STATUSES = {
  running: ["is under way.", "good"],
  resting: ["is resting between two passes, with the transmitter off.", "good"],
  waiting: ["is waiting.", "poor"],
  finished: ["has finished.", "good"],
  stopped: ["is unfinished, and not running. The same command with the same --out resumes it.", "poor"],
  failed: ["has failed.", "bad"],
};
const ALWAYS_COUNTED = ["running", "finished", "stopped"];
// The choice of a run lives in the address, so that it outlasts a reload.
const chosenRun = () => new URLSearchParams(location.hash.slice(1)).get("run") ?? "";
byId("run").onchange = ({ target }) => location.replace(`#${new URLSearchParams({ run: target.value })}`);
const UNITS = {
  bmi: "BMI, bits a symbol",
  white_noise_bmi: "BMI in white noise at the training SNR",
  loss: "Loss",
  snr_db: "SNR at the code's threshold, dB",
  aclr_db: "ACLR, dB",
  drive_db: "Drive, dB",
  twin_error_db: "The twin's error, dB",
};
const drawn = {};

// Redrawing what has not changed would close an open list, and undo a zoom.
function ifChanged(name, value, redraw) {
  const text = JSON.stringify(value);
  if (drawn[name] !== text) redraw(value);
  drawn[name] = text;
}

function showChoice({ runs, planned }) {
  const [select, chosen] = [byId("run"), chosenRun()];
  const options = runs.map(({ name, status }) => new Option(`${name} (${status})`, name, false, name === chosen));
  select.replaceChildren(new Option("The latest", ""), ...options);
  const below = runs.filter(({ name }) => name !== ".");
  const counts = Object.keys(STATUSES)
    .map((status) => [below.filter((run) => run.status === status).length, status])
    .filter(([count, status]) => count || ALWAYS_COUNTED.includes(status));
  byId("counts").textContent = counts.map((each) => each.join(" ")).join(", ") + (planned ? `, of ${planned} points` : "");
  byId("choice").hidden = runs.length < 2;
}

function bar(run, { description, done, total, remaining_s }) {
  const left = remaining_s < 90 ? `${Math.ceil(remaining_s)} s` : `${Math.round(remaining_s / 60)} min`;
  const text = `${run === "." ? "" : `${run}: `}${description}${total ? `, ${done} of ${total}` : ""}${remaining_s ? `, ${left} left` : ""}`;
  return element("label", {}, element("progress", total ? { max: total, value: done } : {}), text);
}

function showTables(tables) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const parts = tables.flatMap(({ title, header, rows, note }) => [
    element("h2", {}, title),
    element("table", {}, row("th", header), ...rows.map((cells) => row("td", cells))),
    element("p", { className: "note" }, note),
  ]);
  byId("tables").replaceChildren(...parts);
}

function makeFigures(titles) {
  byId("curves").querySelectorAll("figure > div").forEach((old) => Plotly.purge(old));
  const figures = titles.map((title) => element("figure", {}, element("figcaption", {}, title), element("div", {})));
  byId("curves").replaceChildren(...figures);
}

// Names come from files, so they go into captions as text: Plotly would read markup in them.
function showCurves({ name, curves }) {
  ifChanged("figures", curves.map(({ setup, figure }) => `${setup}: ${figure.split("/")[0]}`), makeFigures);
  byId("curves").querySelectorAll("figure > div").forEach((target, index) => {
    const { figure, rows, baseline } = curves[index];
    const trace = (each) => ({ x: each.map(([step]) => step), y: each.map(([, value]) => value) });
    const traces = [{ ...trace(rows), name: "learned", mode: rows.length > 30 ? "lines" : "lines+markers" }];
    if (baseline.length) traces.push({ ...trace(baseline), name: "classical", mode: "lines", line: { color: "#666", dash: "dot" } });
    plot(target, traces, {
      xaxis: axis("Step"),
      yaxis: axis(UNITS[figure.split("/").pop()] ?? "Value"),
      uirevision: name,
    });
  });
}

function showAll(runs, { name, tables = [], curves = [] }) {
  byId("tasks").replaceChildren(...runs.flatMap((run) => run.tasks.map((task) => bar(run.name, task))));
  ifChanged("tables", tables, showTables);
  ifChanged("curves", { name, curves }, showCurves);
}

function show({ folder, planned, runs, shown, has_report }) {
  const [text, tone] = STATUSES[shown.status];
  const name = shown.name === "." ? "The run" : shown.name;
  if (shown.problem) setStatus(`${name}: ${shown.problem}`, "bad");
  else setStatus(`${name} (${shown.experiment}, started ${shown.started_utc}) ${text} ${shown.cause}`.trim(), tone);
  Object.assign(byId("report"), { hidden: !has_report, href: `report?${new URLSearchParams({ run: shown.name })}` });
  byId("source").textContent = folder;
  ifChanged("choice", { planned, runs: runs.map(({ name, status }) => ({ name, status })) }, showChoice);
  const isAround = ({ name }) => name === "." || `${shown.name}/`.startsWith(`${name}/`);
  showAll(runs.filter((run) => !chosenRun() || isAround(run) || shown.name === "."), shown);
}

function clear() {
  byId("report").hidden = true;
  ifChanged("choice", { runs: [] }, showChoice);
  showAll([], {});
}

follow({ show, clear, query: () => ({ run: chosenRun() }), pauseMs: 500, timeoutMs: 15000 });
