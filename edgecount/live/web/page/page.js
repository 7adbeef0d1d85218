// Asking for the state, and what the header and the tab's title say about it.
import { Card } from "./card.js";
import { Panel } from "./panel.js";
import { RefusedError, ask, element, isEmbedded, say, why } from "./parts.js";

const REFRESH_MS = 1000;
const MOST_LINE_CARDS = 4;
const header = document.querySelector("header");
const cards = new Map();
const panels = new Map();
let state = { panels: [], spaces: [] };
let answered = 0;

// Keeps one `View` for each entry in the container, in their order.
function showAll(containerId, views, entries, View, keyOf) {
  const container = document.getElementById(containerId);
  const keys = entries.map((entry) => JSON.stringify(keyOf(entry)));
  for (const [key, view] of views) {
    if (!keys.includes(key) && views.delete(key)) view.element.remove();
  }
  return entries.map((entry, index) => {
    const view = views.get(keys[index]) ?? new View();
    views.set(keys[index], view);
    if (container.children[index] !== view.element) container.insertBefore(view.element, container.children[index] ?? null);
    view.element.id = `${containerId}-${entry.number ?? index}`;
    view.update(entry, state);
    return { entry, view };
  });
}

// A site without spaces still has visitors, at each of its lines.
function cardEntries() {
  if (state.spaces.length || !state.has_history) return state.spaces;
  const ofLine = (panel, { name }) => ({ name: `${panel.camera}/${name}: ${panel.class}`, class: panel.class, doors: [[panel.camera, name]], alerts: [], isLine: true });
  return state.panels.flatMap((panel) => panel.lines.map((line) => ofLine(panel, line))).slice(0, MOST_LINE_CARDS);
}

function alarm(text, view, className = "warning") {
  const item = element("li", view ? "" : text, className);
  if (view) item.append(Object.assign(element("a", text), { href: `#${view.element.id}`, onclick: (event) => goTo(view, event) }));
  return item;
}

// The address stays as it is, since it may hold the token.
function goTo(view, event) {
  event.preventDefault();
  view.element.scrollIntoView();
}

function show() {
  const allCards = showAll("cards", cards, cardEntries(), Card, (entry) => [entry.name, entry.class]);
  const allPanels = showAll("panels", panels, state.panels, Panel, (entry) => [entry.camera, entry.class]);
  const cameras = (some) => [...new Map(some.map((each) => [each.entry.camera, each])).values()];
  const total = cameras(allPanels).length;
  const down = cameras(allPanels.filter(({ view }) => !view.isCounting));
  const alerts = [...allCards, ...allPanels].flatMap(({ entry, view }) => view.alerts.map((name) => alarm(`${name} (${entry.camera ?? entry.name})`, view, "on")));
  const warnings = !state.isLive ? [] : [
    ...down.filter(({ entry }) => entry.reading).map(({ entry, view }) => alarm(`${entry.camera} is unavailable`, view)),
    ...cameras(allPanels.filter(({ entry }) => entry.is_turned)).map(({ entry, view }) => alarm(`${entry.camera} has been turned`, view)),
    ...state.failing_outputs.map((name) => alarm(`the ${name} output fails`)),
    ...(state.reload_refused ? [alarm("the last reload was refused: see the log")] : []),
  ];
  const summary = state.isLive ? `${total - down.length} of ${total} cameras counting` : state.problem;
  say(document.getElementById("summary"), summary);
  showAlarms([...alerts, ...warnings]);
  header.classList.toggle("alarmed", alerts.length > 0 || !state.isLive);
  const urgent = alerts.length ? `ALERT: ${alerts.map((item) => item.textContent).join(", ")}` : !state.isLive || down.length ? summary : "";
  document.title = urgent ? `⚠ ${urgent} – edgecount` : "edgecount";
}

// A small screen shows the first, and the others on request.
function showAlarms(alarms) {
  const list = document.getElementById("alarms");
  const more = document.getElementById("more");
  // A screen reader would read it out again each time.
  if (list.textContent !== alarms.map((item) => item.textContent).join("")) list.replaceChildren(...alarms);
  say(more, alarms.length < 2 ? "" : header.classList.contains("open") ? "Fewer" : `${alarms.length - 1} more`);
}

async function refresh() {
  try {
    state = { ...(await ask("state")), isLive: true, silence: 0 };
    answered = Date.now();
  } catch (error) {
    // The server then answers with its form.
    if (error instanceof RefusedError && !isEmbedded) return location.reload();
    state = { ...state, isLive: false, problem: why(error), silence: (Date.now() - answered) / 1000 };
  }
  setTimeout(refresh, REFRESH_MS);
  show();
}

document.getElementById("more").onclick = () => {
  header.classList.toggle("open");
  show();
};
refresh();
