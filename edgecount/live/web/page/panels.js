// Names reach the page only through textContent, so they stay text.
import { addZoneEditor } from "./zone_editor.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 4000;
const panels = [];

const shown = (count) => (count == null ? "–" : String(Math.round(count * 10) / 10));

function newPanel() {
  const panel = document.getElementById("panel").content.firstElementChild.cloneNode(true);
  addZoneEditor(panel);
  return document.getElementById("panels").appendChild(panel);
}

function chip(text, isOn) {
  const item = document.createElement("li");
  item.textContent = text;
  item.classList.toggle("on", isOn);
  return item;
}

function showReading(panel, number, reading) {
  const part = (selector) => panel.querySelector(selector);
  const isOk = reading.status === "ok";
  panel.classList.toggle("ok", isOk);
  panel.classList.toggle("unavailable", reading.status === "unavailable");
  part(".status").textContent = reading.status;
  part(".count").textContent = shown(reading.count);
  part(".smoothed").textContent = isOk ? `smoothed ${shown(reading.smoothed)}` : "";
  part(".reason").textContent = part(".doubt").textContent = reading.reason ?? "";
  part(".reason").hidden = isOk;
  part(".doubt").hidden = !reading.may_be_low;
  const image = part("img");
  image.hidden = !isOk;
  if (isOk && image.complete && image.dataset.time !== reading.time) {
    image.dataset.time = reading.time;
    image.src = `frame/${number}.jpg?${encodeURIComponent(reading.time)}`;
  }
  const state = (isOn) => (isOn === null ? "–" : isOn ? "on" : "off");
  part(".details").replaceChildren(
    ...Object.entries(reading.zones ?? {}).map(([name, n]) => chip(`${name}: ${shown(n)}`, false)),
    ...Object.entries(reading.alerts ?? {}).map(([name, on]) => chip(`${name}: ${state(on)}`, !!on)),
  );
}

function showHistory(panel, history, now, longest) {
  const recent = history.filter(([time]) => time > now - longest);
  const span = Math.max(60, now - (recent[0]?.[0] ?? now));
  const peak = Math.max(0, ...recent.map(([, count]) => count ?? 0));
  const steps = recent.map(([time, count], index) => {
    if (count === null) return "";
    const place = `${600 * (1 - (now - time) / span)} ${57 - (54 * count) / Math.max(peak, 1)}`;
    // The line breaks where the camera was unavailable.
    return recent[index - 1]?.[1] == null ? `M${place}h0` : `L${place}`;
  });
  panel.querySelector(".history path").setAttribute("d", steps.join(""));
  panel.querySelector(".since").textContent = `${Math.round(span / 60)} min ago`;
  panel.querySelector(".peak").textContent = steps.join("") ? `peak ${shown(peak)}` : "";
}

function show(state) {
  panels.splice(state.panels.length).forEach((panel) => panel.remove());
  state.panels.forEach((entry, number) => {
    const panel = (panels[number] ??= newPanel());
    panel.querySelector("h2").textContent = entry.camera;
    panel.querySelector(".class").textContent = entry.class;
    showReading(panel, number, entry.reading ?? { status: "starting" });
    showHistory(panel, entry.history, state.now, state.history_s);
  });
  const cameras = (entries) => new Set(entries.map((entry) => entry.camera)).size;
  const counting = state.panels.filter((entry) => entry.reading?.status === "ok");
  return `${cameras(counting)} of ${cameras(state.panels)} cameras counting`;
}

async function refresh() {
  let summary = "edgecount does not answer";
  try {
    const response = await fetch("state", { signal: AbortSignal.timeout(PATIENCE_MS) });
    summary = show(await response.json());
  } catch {
    // The last numbers must not stay on show.
    panels.forEach((panel, n) => showReading(panel, n, { status: "unavailable", reason: summary }));
  }
  document.getElementById("summary").textContent = summary;
  setTimeout(refresh, REFRESH_MS);
}

refresh();
