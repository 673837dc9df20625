// What both pages share: asking for the state, the status line, and the look of a plot.

const TIMEOUT_MS = 2000;
const RETRY_MS = 500;
const CONFLICT = 409;
const NO_ANSWER = "The monitor does not answer. This page goes on when it is started again.";
const OTHER_PAGE = "The monitor was started again with its other page. Reload to see that one.";
const TONES = { waiting: "", stalled: "bad", error: "bad" };

export const COLOURS = ["#1f66b3", "#d9730d", "#1a7f37", "#8e44ad", "#b91c1c", "#666"];
export const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Strings among the children become text, never markup.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setStatus(text, tone) {
  byId("status").className = tone;
  if (byId("status").textContent !== text) byId("status").textContent = text;
}

export function plot(target, traces, layout, options = {}) {
  const style = {
    margin: { l: 60, r: 15, t: 22, b: 42 },
    font: { family: "system-ui, sans-serif" },
    colorway: COLOURS,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
  };
  return Plotly.react(target, traces, { ...style, ...layout }, { responsive: true, displayModeBar: false, ...options });
}

export const axis = (text, more) => ({ title: { text }, zeroline: false, ...more });

// Calls `show` with each state that has something to show, and `clear` for any other.
export async function follow({ show, clear, query = () => ({}), pauseMs = 0, timeoutMs = TIMEOUT_MS }) {
  const fail = (status, message) => {
    setStatus(message, TONES[status]);
    return clear();
  };
  const { view } = document.body.dataset;
  let after = "";
  for (;;) {
    if (document.hidden) {
      await fail("waiting", "Paused while this page is out of view.");
      // The monitor takes a page that does not ask for one that nobody sees.
      while (document.hidden) await sleep(200);
    }
    let response, state;
    try {
      const options = { headers: { "X-Testbed-Monitor": "1" }, signal: AbortSignal.timeout(timeoutMs) };
      response = await fetch(`state?${new URLSearchParams({ view, after, ...query() })}`, options);
      state = await response.json();
    } catch {
      // It is left to the user to load the other page, since the live one transmits.
      await fail("error", response?.status === CONFLICT ? OTHER_PAGE : NO_ANSWER);
      await sleep(RETRY_MS);
      continue;
    }
    after = state.serial ?? "";
    try {
      await (state.status in TONES ? fail(state.status, state.message) : show(state));
    } catch (error) {
      await fail("error", `Cannot show what the monitor sent: ${error}`);
    }
    await sleep(pauseMs);
  }
}
