// Asking for the state, and what the header and the tab's title say about it.
import { Panel } from "./panel.js";
import { RefusedError, ask, element } from "./parts.js";

const REFRESH_MS = 1000;
const panels = new Map();
let [state, answered] = [{ panels: [] }, 0];

function showPanels() {
  const main = document.getElementById("panels");
  const keys = state.panels.map((entry) => JSON.stringify([entry.camera, entry.class]));
  for (const [key, panel] of panels) {
    if (!keys.includes(key) && panels.delete(key)) panel.element.remove();
  }
  return state.panels.map((entry, index) => {
    const panel = panels.get(keys[index]) ?? new Panel();
    panels.set(keys[index], panel);
    if (main.children[index] !== panel.element) main.insertBefore(panel.element, main.children[index] ?? null);
    panel.update(entry, state);
    return { entry, panel };
  });
}

function alarm(text, entry, className) {
  const item = element("li", entry ? "" : text, className);
  if (entry) item.append(Object.assign(element("a", text), { href: `#panel-${entry.number}` }));
  return item;
}

function show() {
  const all = showPanels();
  const cameras = (some) => [...new Map(some.map(({ entry }) => [entry.camera, entry])).values()];
  const [total, down] = [cameras(all).length, cameras(all.filter(({ panel }) => !panel.isCounting))];
  const alerts = all.flatMap(({ entry, panel }) => panel.alerts.map((name) => alarm(`${name} (${entry.camera})`, entry, "on")));
  const warnings = !state.isLive ? [] : [
    ...down.filter((entry) => entry.reading).map((entry) => alarm(`${entry.camera} is unavailable`, entry, "warning")),
    ...state.failing_outputs.map((name) => alarm(`the ${name} output fails`, null, "warning")),
    ...(state.reload_refused ? [alarm("the last reload was refused: see the log", null, "warning")] : []),
  ];
  const summary = state.isLive ? `${total - down.length} of ${total} cameras counting` : state.problem;
  document.getElementById("summary").textContent = summary;
  const [list, alarms] = [document.getElementById("alarms"), [...alerts, ...warnings]];
  // A screen reader would read it out again each time.
  if (list.textContent !== alarms.map((item) => item.textContent).join("")) list.replaceChildren(...alarms);
  document.querySelector("header").classList.toggle("alarmed", alerts.length > 0 || !state.isLive);
  const urgent = alerts.length ? `ALERT: ${alerts.map((item) => item.textContent).join(", ")}` : !state.isLive || down.length ? summary : "";
  document.title = urgent ? `⚠ ${urgent} – edgecount` : "edgecount";
}

async function refresh() {
  try {
    state = { ...(await ask("state")), isLive: true, silence: 0 };
    answered = Date.now();
  } catch (error) {
    // The server then answers with its form.
    if (error instanceof RefusedError) return location.reload();
    state = { ...state, isLive: false, problem: "edgecount does not answer", silence: (Date.now() - answered) / 1000 };
  }
  setTimeout(refresh, REFRESH_MS);
  show();
}

refresh();
