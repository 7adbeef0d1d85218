// One class on one camera.
import { Chart } from "./chart.js";
import { drawnFor, openEditor } from "./editor.js";
import { dots, showHeat, showOverlay } from "./overlay.js";
import { ask, element, fromTemplate, onOrOff, say, send, shown, why } from "./parts.js";
import { duration } from "./times.js";

// A picture that is further behind its count than this is covered.
const STALE_S = 4;

// What its history has, in the site's order.
function seriesOf({ zones, lines }) {
  return [
    { kind: "count", name: "" },
    ...zones.flatMap(({ name, dwell }) => (dwell ? ["zone", "dwell"] : ["zone"]).map((kind) => ({ kind, name }))),
    ...lines.flatMap(({ name }) => ["in", "out"].map((kind) => ({ kind, name }))),
  ];
}

export class Panel {
  element = fromTemplate("panel");
  #chart = new Chart((cells) => showHeat(this.#part(".heat"), cells));
  #entry;
  #state;
  #view = null;
  #behindSince = null;
  #isAsking = false;

  constructor() {
    this.element.append(this.#chart.element);
    this.#part(".accept").onclick = () => this.#acceptView();
    this.#part(".draw").onclick = () => openEditor(this.#entry, this.#part(".picture"));
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  // The names of the alerts that are on.
  get alerts() {
    return this.#entry.alerts.filter((name) => this.#reading.alerts?.[name] === true);
  }

  get isCounting() {
    return this.#reading.status === "ok";
  }

  // While edgecount does not answer, the last numbers must not stay on show.
  get #reading() {
    if (!this.#state.isLive) return { status: "unavailable", reason: this.#state.problem };
    return this.#entry.reading ?? { status: "starting", reason: "starting" };
  }

  update(entry, state) {
    [this.#entry, this.#state] = [entry, state];
    const [reading, isOk, alerts] = [this.#reading, this.isCounting, this.alerts];
    this.element.className = `panel ${alerts.length ? "alerting" : reading.status}`;
    const lastCount = isOk ? entry.time : entry.history.findLast(([, count]) => count !== null)?.[0];
    const texts = {
      h2: entry.camera,
      ".status": alerts.length ? "alert" : reading.status,
      ".count": shown(reading.count),
      ".class": entry.class + (entry.zones.length > 1 ? " in all zones together" : entry.zones.length ? " in the zone" : ""),
      ".smoothed": isOk ? `smoothed ${shown(reading.smoothed)},${reading.working_width ? ` counted at ${reading.working_width}×${reading.working_height},` : ""}` : "",
      ".age": lastCount ? `${isOk ? "" : "last count "}${duration(state.now + state.silence - lastCount)} ago` : "",
    };
    for (const [selector, text] of Object.entries(texts)) this.#part(selector).textContent = text;
    say(this.#part(".doubt"), isOk && reading.reason);
    say(this.#part(".too-slow"), entry.too_slow && `Crossings will be missed, since ${entry.too_slow}.`);
    this.#part(".turned").hidden = !(isOk && entry.is_turned);
    this.#showDetails();
    this.#chart.update({ camera: entry.camera, class: entry.class, series: seriesOf(entry), counts: entry.history }, state);
    if (reading.width) this.#part(".picture").style.setProperty("--shape", reading.width / reading.height);
    if (!isOk) this.#view = this.#behindSince = null;
    else if (this.#view?.time !== entry.time) this.#fetchPicture();
    this.#showPicture();
  }

  // In the site's order, which an object's keys do not keep if they are numbers.
  #showDetails() {
    const [{ zones, lines, alerts }, reading] = [this.#entry, this.#reading];
    const totals = (both) => (both ? `${both.in} in, ${both.out} out${reading.lines_incomplete ? ", incomplete" : ""}` : "–");
    const stay = (seconds) => `, stay ${seconds == null ? "–" : duration(seconds)}`;
    this.#part(".details").replaceChildren(
      ...zones.map(({ name, dwell }) => element("li", `${name}: ${shown(reading.zones?.[name])}${dwell ? stay(reading.dwell?.[name]) : ""}`)),
      ...lines.map(({ name }) => element("li", `${name}: ${totals(reading.lines?.[name])}`, reading.lines_incomplete ? "warning" : "")),
      ...alerts.map((name) => element("li", `${name}: ${onOrOff(reading.alerts?.[name])}`, this.alerts.includes(name) ? "on" : "")),
    );
  }

  async #acceptView() {
    const problem = await send(`accept/${this.#entry.number}`, {}).then(() => "", why);
    say(this.#part(".turned .problem"), problem);
  }

  async #fetchPicture() {
    this.#behindSince ??= performance.now();
    // A picture costs the device more than its count does, so those far out of sight are not asked for.
    const box = this.#part(".picture").getBoundingClientRect();
    if (this.#isAsking || document.hidden || box.bottom < -innerHeight / 2 || box.top > 1.5 * innerHeight) return;
    this.#isAsking = true;
    const view = await ask(`view/${this.#entry.number}?width=${Math.ceil(box.width * Math.min(devicePixelRatio, 2))}`).catch(() => null);
    this.#isAsking = false;
    if (!view || !this.isCounting) return;
    [this.#view, this.#behindSince, this.#part("img").src] = [view, null, view.picture];
    this.#showPicture();
  }

  #showPicture() {
    const view = this.#view;
    const isStale = this.#behindSince !== null && performance.now() - this.#behindSince > 1000 * STALE_S;
    const stale = view ? `no new picture for ${duration(this.#state.now - view.time)}` : "no picture";
    const cover = !this.isCounting ? this.#reading.reason : isStale ? stale : "";
    Object.assign(this.#part(".reason"), { textContent: cover, hidden: !cover });
    this.#part("img").hidden = this.#part(".draw").disabled = !view;
    const points = view && !cover && this.#part(".heat").hidden ? view.points : [];
    showOverlay(this.#part(".picture"), this.#entry, drawnFor(this.#entry), [dots(points, "rims"), dots(points, "dots")]);
  }
}
