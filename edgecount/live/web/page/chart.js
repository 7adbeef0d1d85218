// A panel's chart: its last minutes, or an hour, a day or a week of the history.
import { showHeat } from "./overlay.js";
import { ask, press, shown } from "./parts.js";

const REFRESH_S = 15;
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const STEPS = { hour: "minute", day: "quarter", week: "hour" };

const clock = (time) => new Date(1000 * time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
const day = (time) => new Date(1000 * time).toLocaleDateString([], { weekday: "short", day: "numeric", month: "short" });
const isoDay = (date) => new Date(date - 60000 * date.getTimezoneOffset()).toISOString().slice(0, 10);
const seriesKey = (series) => JSON.stringify([series.kind, series.name]);

// The beginning and the end of a span, `back` of its kind before the present one.
function period(span, back, now) {
  if (span === "hour") return [1 + back, back].map((hours) => new Date(60000 * (Math.ceil(now / 60) - 60 * hours)));
  const [today, days] = [new Date(1000 * now), span === "week" ? 7 : 1];
  return [1 + back, back].map((spans) => new Date(today.getFullYear(), today.getMonth(), today.getDate() + 1 - days * spans));
}

// Each of `points` is a share of the width and a value. The line breaks where the value is null.
function line(points, top) {
  const place = ([x, value]) => `${600 * x} ${97 - (94 * value) / top}`;
  return points.map((point, n) => (point[1] === null ? "" : points[n - 1]?.[1] == null ? `M${place(point)}h0` : `L${place(point)}`)).join("");
}

export class Chart {
  #part;
  #span = "live";
  #back = 0;
  #answer = null;
  #asked = -Infinity;
  #turn = 0;
  #entry;
  #state;

  constructor(panel) {
    const part = (this.#part = (selector) => panel.querySelector(selector));
    for (const button of part(".spans").children) button.onclick = () => this.#choose(button.value, 0);
    part(".earlier").onclick = () => this.#choose(this.#span, this.#back + 1);
    part(".later").onclick = () => this.#choose(this.#span, this.#back - 1);
    part(".past select").onchange = part(".shows-heat").onchange = () => this.#draw();
    part(".download").oninput = () => this.#link();
  }

  // `state.isLive` is false while edgecount does not answer; its `now` is then the last one known.
  update(entry, state) {
    [this.#entry, this.#state] = [entry, state];
    for (const button of this.#part(".spans").children) button.hidden = !state.has_history;
    if (!state.has_history) this.#span = "live";
    if (this.#span !== "live" && state.isLive && Math.abs(state.now - this.#asked) >= REFRESH_S) this.#load();
    this.#draw();
  }

  #choose(span, back) {
    [this.#span, this.#back, this.#answer] = [span, back, null];
    press(this.#part(".spans"), span);
    if (span !== "live") {
      const [start, end] = period(span, back, this.#state.now);
      [this.#part(".first").value, this.#part(".last").value] = [isoDay(start), isoDay(new Date(end - 1))];
      this.#link();
      this.#load();
    }
    this.#draw();
  }

  #query(more) {
    return new URLSearchParams({ camera: this.#entry.camera, class: this.#entry.class, zone: ZONE, ...more });
  }

  #link() {
    const [from, last] = [this.#part(".first").value, this.#part(".last").valueAsNumber];
    const to = last ? new Date(last + 86400000).toISOString().slice(0, 10) : "";
    this.#part(".download a").href = `history.csv?${this.#query({ from, to, step: this.#part(".download select").value })}`;
  }

  async #load() {
    const [own, [from, to]] = [++this.#turn, period(this.#span, this.#back, this.#state.now).map((date) => date.toISOString())];
    this.#asked = this.#state.now;
    const answer = await ask(`history?${this.#query({ from, to, step: STEPS[this.#span] })}`).catch(() => false);
    if (own !== this.#turn) return;
    this.#answer = answer;
    if (answer) this.#offerSeries(answer.series);
    this.#draw();
  }

  #offerSeries(all) {
    const [select, { zones, lines, class: counted }] = [this.#part(".past select"), this.#entry];
    const title = ({ kind, name }) => (kind === "count" ? counted : kind === "zone" ? name : `${name}: ${kind}`);
    const order = ["", ...zones.map((zone) => zone.name), ...lines.map((line) => line.name)];
    const place = ({ name }) => (order.includes(name) ? order.indexOf(name) : order.length);
    const options = [...all].sort((a, b) => place(a) - place(b)).map((s) => new Option(title(s), seriesKey(s), false, seriesKey(s) === select.value));
    if (String(options.map((option) => option.value)) !== String([...select.options].map((option) => option.value))) select.replaceChildren(...options);
  }

  #draw() {
    const isPast = this.#span !== "live";
    this.#part(".past").hidden = this.#part(".download").hidden = !isPast;
    this.#part(".later").disabled = this.#back === 0;
    showHeat(this.#part(".heat"), isPast && this.#part(".shows-heat").checked && this.#answer?.heat);
    const drawing = isPast ? this.#past() : this.#recent();
    this.#part(".chart").classList.toggle("bars", Boolean(drawing.isBars));
    for (const name of ["gaps", "peaks", "means"]) this.#part(`.${name}`).setAttribute("d", drawing[name] ?? "");
    for (const name of ["since", "figures", "until", "period"]) this.#part(`.${name}`).textContent = drawing[name] ?? "";
  }

  #recent() {
    const { now, history_s: longest, isLive } = this.#state;
    const recent = this.#entry.history.filter(([time]) => time > now - longest);
    const span = Math.max(60, now - (recent[0]?.[0] ?? now));
    const peak = Math.max(0, ...recent.map(([, count]) => count ?? 0));
    const means = line(recent.map(([time, count]) => [1 - (now - time) / span, count]), Math.max(peak, 1));
    return { means, since: clock(now - span), figures: means && `peak ${shown(peak)}`, until: isLive ? "now" : `stopped at ${clock(now)}` };
  }

  #past() {
    const [start, end] = period(this.#span, this.#back, this.#state.now).map((date) => date / 1000);
    const label = this.#span === "week" ? (time) => day(time - (time === end)) : clock;
    const axis = { since: label(start), until: label(end), period: this.#span === "week" ? `to ${day(end - 1)}` : day(start) };
    const series = this.#answer?.series?.find((each) => seriesKey(each) === this.#part(".past select").value);
    if (!series) return { ...axis, figures: this.#answer === null ? "…" : this.#answer ? "nothing counted" : "the history could not be read" };

    const { edges } = this.#answer;
    const share = (time) => (time - edges[0]) / (edges.at(-1) - edges[0]);
    const steps = series.steps.map(([value, peak, coverage, isDoubtful], n) => {
      const seconds = coverage * (edges[n + 1] - edges[n]);
      return { value, peak, isDoubtful, seconds, left: share(edges[n]), right: share(edges[n + 1]) };
    });
    const bar = ({ left, right }, height) => `M${600 * left} 100V${100 - height}H${600 * right}V100Z`;
    const [counted, sum] = [steps.filter((step) => step.value !== null), (some, of) => some.reduce((total, step) => total + of(step), 0)];
    const gaps = steps.filter((step) => step.value === null && step.left < share(this.#state.now)).map((step) => bar(step, 100)).join("");
    if (!counted.length) return { ...axis, gaps, figures: "nothing counted" };
    const covered = sum(counted, (step) => step.seconds) / Math.max(Math.min(this.#state.now, edges.at(-1)) - edges[0], 1);
    const [note, isDoubtful] = [`${Math.min(Math.round(100 * covered), 100)}% of the time counted`, counted.some((step) => step.isDoubtful)];
    if (series.kind === "in" || series.kind === "out") {
      const top = Math.max(1, ...counted.map((step) => step.value));
      const means = counted.map((step) => bar(step, 2 + (95 * step.value) / top)).join("");
      return { ...axis, gaps, means, isBars: true, figures: `${sum(counted, (step) => step.value)} ${series.kind}${isDoubtful ? ", incomplete" : ""}; ${note}` };
    }
    const peak = Math.max(...counted.map((step) => step.peak));
    const mean = sum(counted, (step) => step.value * (step.seconds + 0.01)) / sum(counted, (step) => step.seconds + 0.01);
    const [means, peaks] = ["value", "peak"].map((key) => line(steps.map((step) => [(step.left + step.right) / 2, step[key]]), Math.max(peak, 1)));
    return { ...axis, gaps, means, peaks, figures: `mean ${shown(mean)}, peak ${shown(peak)}${isDoubtful ? " or more" : ""}; ${note}` };
  }
}
