// The live page: each measurement's figures and plots, and nothing at all when there is no fresh one.

import { COLOURS, axis, byId, follow, plot, setStatus } from "./page.js";

const HISTORY_S = 60;
const NONE = "–";
const history = [];
const ranges = {};

const fixed = (value, digits) => (value == null ? NONE : value.toFixed(digits));
const list = (values, digits) => values.map((value) => fixed(value, digits)).join(", ");
const line = (x, y, more) => ({ x, y, mode: "lines", ...more });
const draw = (id, traces, layout) => plot(id, traces, layout, { staticPlot: true });

// An axis that moved with every update would hide the very change that the user is looking for.
function steadyRange(name, values, step) {
  const known = values.filter((value) => value != null);
  if (known.length) {
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const [from, to] = ranges[name] ?? [Infinity, -Infinity];
    if (low < from || high > to || low > from + 3 * step || high < to - 3 * step) {
      ranges[name] = [step * Math.floor(low / step - 0.5), step * Math.ceil(high / step + 0.5)];
    }
  }
  return [...(ranges[name] ?? [0, step])];
}

function drawSpectrum({ offset_hz = [], sending_db = [], idle_db = [] }) {
  const khz = offset_hz.map((hz) => hz / 1e3);
  const traces = [
    line(khz, sending_db, { name: "sending" }),
    line(khz, idle_db, { name: "transmitter off", line: { color: "#888" } }),
  ];
  return draw("spectrum", traces, {
    xaxis: axis("Offset from the centre, kHz"),
    yaxis: axis("dBFS", { range: steadyRange("spectrum", [...sending_db, ...idle_db], 10) }),
  });
}

function drawConstellation({ symbols = [] }) {
  // One path of short strokes is drawn many times faster than as many markers, and needs no WebGL.
  const path = symbols.map(([i, q]) => `M${(i - 0.012).toFixed(3)},${q}H${(i + 0.012).toFixed(3)}`).join("");
  const scale = () => ({ type: "linear", range: [-1.7, 1.7], constrain: "domain" });
  return draw("constellation", [], {
    shapes: path ? [{ type: "path", path, line: { color: COLOURS[0], width: 2 } }] : [],
    margin: { l: 60, r: 15, t: 0, b: 42 },
    xaxis: axis("I", scale()),
    yaxis: axis("Q", { ...scale(), scaleanchor: "x" }),
  });
}

function drawResponse({ subcarriers = [], response_db = [] }) {
  return draw("response", [line(subcarriers, response_db)], {
    xaxis: axis("Subcarrier"),
    yaxis: axis("dB from the mean", { range: steadyRange("response", response_db, 5) }),
  });
}

function drawHistory(snr, lostPercent) {
  const now = Date.now() / 1e3;
  history.push({ time: now, snr, lostPercent });
  while (history[0].time < now - HISTORY_S) history.shift();
  const [ago, snrs] = [history.map(({ time }) => time - now), history.map((each) => each.snr)];
  const lost = history.map((each) => each.lostPercent);
  const traces = [
    line(ago, snrs, { name: "SNR" }),
    line(ago, lost, { name: "lost frames", yaxis: "y2", line: { color: COLOURS[4] } }),
  ];
  return draw("history", traces, {
    margin: { l: 60, r: 55, t: 22, b: 42 },
    xaxis: axis("Seconds", { range: [-HISTORY_S, 0] }),
    yaxis: axis("SNR, dB", { range: steadyRange("snr", snrs, 5) }),
    yaxis2: axis("Lost frames, %", { range: [-3, 103], overlaying: "y", side: "right", showgrid: false, tickmode: "auto" }),
  });
}

function drawAll(figures, plots, snr, lostPercent) {
  for (const cell of document.querySelectorAll("dd")) cell.textContent = figures[cell.id] ?? NONE;
  const drawings = [drawSpectrum, drawConstellation, drawResponse].map((drawOne) => drawOne(plots));
  return Promise.all([...drawings, drawHistory(snr, lostPercent)]);
}

let shown = null;

function clear() {
  shown = null;
  byId("source").textContent = "";
  return drawAll({}, {}, null, null);
}

async function show(state) {
  if (state.serial === shown) return;
  shown = state.serial;
  const sentence = ([name, remedy]) => `${name[0].toUpperCase()}${name.slice(1)}: ${remedy}`;
  const problems = Object.entries(state.verdict.problems).map(sentence);
  setStatus(problems.join("\n") || "The link is good.", state.verdict.tone);
  byId("source").textContent =
    `${state.backend === "sim" ? "simulator" : state.backend} at ${+fixed(state.center_frequency_hz / 1e6, 3)} MHz, ` +
    `${+fixed(state.sample_rate_hz / 1e6, 3)} MS/s. Gains: transmit ${list(state.tx_gain_db, 1)} dB, ` +
    `receive ${list(state.rx_gain_db, 1)} dB`;
  byId("level").className = state.level_dbfs.length > 1 ? "several" : "";
  const lost = state.frames_sent - state.frames_found;
  const figures = {
    snr: fixed(state.snr_db, 1),
    evm: fixed(state.evm_db, 1),
    aclr: (state.aclr_limited_by === "noise" ? "≥ " : state.aclr_limited_by ? "≈ " : "") + fixed(state.aclr_db, 1),
    offset: fixed(state.cfo_hz && state.cfo_hz / 1e3, 2),
    lost: `${lost} of ${state.frames_sent}`,
    errors: `${state.block_errors} of ${state.blocks}`,
    level: list(state.level_dbfs, 1),
    clipped: fixed(100 * state.clipped_share, 2),
  };
  await drawAll(figures, state.plots, state.snr_db, (100 * lost) / state.frames_sent);
  document.body.dataset.drawn = shown;
}

follow({ show, clear });
