// Values over time, with a scale, a legend, and a readout for the pointer, a finger or the arrow keys.
import { element, svgElement, shown } from "./parts.js";
import { clock, day, exactClock, minuteOfDay, shortWeekday } from "./times.js";

const MARGIN = { top: 8, right: 6, bottom: 20 };
const DIGIT_PX = 7;
const TICK_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 720, 1440];
const DAY_S = 86400;

const middle = (step) => (step.from + step.to) / 2;

// Round numbers from 0 to at least `highest`.
function valueTicks(highest) {
  const rough = Math.max(highest / 4, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const spacing = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return Array.from({ length: 1 + Math.max(Math.ceil(highest / spacing), 1) }, (_, number) => number * spacing);
}

// Each is a time and its label. A week's labels stand in the middle of their days.
function timeTicks(start, end, width) {
  const isWeek = end - start > 2 * DAY_S;
  const room = Math.max(width / (DIGIT_PX * clock(start).length + 16), 2);
  const minutes = isWeek ? 1440 : (TICK_MINUTES.find((each) => (end - start) / 60 / each <= room) ?? 1440);
  const stride = minutes < 15 ? 60 : 900;
  const ticks = [];
  for (let time = stride * Math.ceil(start / stride); time < end; time += stride) {
    if (minuteOfDay(time) % minutes) continue;
    ticks.push(isWeek ? { time, labelTime: time + DAY_S / 2, label: shortWeekday(time) } : { time, labelTime: time, label: clock(time) });
  }
  return ticks;
}

// It breaks where a value is null.
function linePath(steps, x, y) {
  const place = (step) => `${x(middle(step)).toFixed(1)} ${y(step.value).toFixed(1)}`;
  return steps.map((step, n) => (step.value === null ? "" : steps[n - 1]?.value == null ? `M${place(step)}h0` : `L${place(step)}`)).join("");
}

function barsPath(steps, x, y) {
  const bar = ({ from, to, value }) => {
    const inset = 0.1 * (x(to) - x(from));
    // A counted zero stays visible.
    return `M${x(from) + inset} ${y(0)}V${Math.min(y(value), y(0) - 1)}H${x(to) - inset}V${y(0)}Z`;
  };
  return steps.filter((step) => step.value !== null).map(bar).join("");
}

export class Plot {
  #svg = svgElement("svg", { class: "chart", role: "img", tabindex: 0 });
  #legend = element("ul", "", "legend");
  #readout = element("p", "", "readout");
  #drawing = null;
  #timeAt = null;
  // A click, a tap or a key pins the readout to a time. A mouse takes it elsewhere while it hovers.
  #pinned = null;
  #hovered = null;

  constructor(container, title) {
    container.append(this.#svg, this.#readout, this.#legend);
    this.#svg.ariaLabel = title;
    this.#svg.onpointermove = this.#svg.onpointerdown = (event) => {
      const time = this.#timeAt?.(event.clientX - this.#svg.getBoundingClientRect().left) ?? null;
      this.#point(event.buttons ? time : this.#pinned, time);
    };
    this.#svg.onpointerleave = () => this.#point(this.#pinned, null);
    this.#svg.onkeydown = (event) => this.#move({ ArrowLeft: -1, ArrowRight: 1 }[event.key]);
    new ResizeObserver(() => this.#draw()).observe(this.#svg);
  }

  // `drawing` has `start`, `end`, `now`, and `layers`, of which the first is the main one. A layer has a
  // `label`, a `className`, `isBars`, and `steps`, each with `from`, `to`, a `value` or null, and `isDoubtful`.
  show(drawing) {
    if (this.#pinned < drawing.start || this.#pinned > drawing.end) this.#pinned = null;
    this.#drawing = drawing;
    this.#draw();
  }

  // The step that the readout is about: the one last pointed at, or else the highest.
  get chosen() {
    const steps = this.#steps;
    if (this.#pointed === null) return steps.reduce((best, step) => ((step.value ?? -1) > (best?.value ?? -1) ? step : best), undefined);
    const distance = (step) => Math.abs(middle(step) - this.#pointed);
    return steps.reduce((best, step) => (distance(step) < distance(best) ? step : best), steps[0]);
  }

  get isPinned() {
    return this.#pinned !== null;
  }

  get #pointed() {
    return this.#hovered ?? this.#pinned;
  }

  get #steps() {
    return this.#drawing?.layers[0]?.steps ?? [];
  }

  #point(pinned, hovered) {
    this.#pinned = pinned;
    this.#hovered = hovered;
    this.#draw();
  }

  #move(by) {
    const next = by && this.#steps[this.#steps.indexOf(this.chosen) + by];
    if (next) this.#point(middle(next), null);
  }

  #draw() {
    const { width, height } = this.#svg.getBoundingClientRect();
    if (!this.#drawing || !width) return;
    const { start, end, now, layers } = this.#drawing;
    const values = valueTicks(Math.max(0, ...layers.flatMap((layer) => layer.steps.map((step) => step.value ?? 0))));
    const left = DIGIT_PX * String(values.at(-1)).length + 10;
    const right = width - MARGIN.right;
    const bottom = height - MARGIN.bottom;
    const x = (time) => left + ((right - left) * (Math.max(time, start) - start)) / (end - start);
    const y = (value) => bottom - ((bottom - MARGIN.top) * value) / values.at(-1);
    this.#timeAt = (place) => start + ((end - start) * (Math.min(Math.max(place, left), right) - left)) / (right - left);

    const times = timeTicks(start, end, right - left);
    const fits = ({ labelTime, label }) => Math.min(x(labelTime), width - x(labelTime)) >= (DIGIT_PX * label.length) / 2;
    const band = (top, under) => (step) => `M${x(step.from)} ${top}H${Math.max(x(step.to), x(step.from) + 2)}V${under}H${x(step.from)}Z`;
    const gaps = this.#steps.filter((step) => step.value === null && step.from < now).map((step) => ({ ...step, to: Math.min(step.to, now) }));
    const doubts = this.#steps.filter((step) => step.isDoubtful);
    const chosen = this.chosen;
    this.#svg.replaceChildren(
      svgElement("path", { class: "gaps", d: gaps.map(band(MARGIN.top, bottom)).join("") }),
      svgElement("path", { class: "grid", d: [...values.map((value) => `M${left} ${y(value)}H${right}`), ...times.map(({ time }) => `M${x(time)} ${MARGIN.top}V${bottom + 4}`)].join("") }),
      ...values.map((value) => svgElement("text", { class: "value", x: left - 5, y: y(value) + 4 }, value)),
      ...times.filter(fits).map(({ labelTime, label }) => svgElement("text", { class: "time", x: x(labelTime), y: height - 2 }, label)),
      svgElement("path", { class: "cursor", d: chosen ? `M${x(middle(chosen))} ${MARGIN.top}V${bottom}` : "" }),
      ...layers.map((layer) => svgElement("path", { class: `${layer.className} ${layer.isBars ? "bars" : "line"}`, d: (layer.isBars ? barsPath : linePath)(layer.steps, x, y) })),
      svgElement("path", { class: "doubts", d: doubts.map(band(bottom + 1, bottom + 5)).join("") }),
    );
    this.#legend.replaceChildren(
      ...layers.map((layer) => element("li", layer.label, layer.className)),
      ...(gaps.length ? [element("li", "not counted", "gaps")] : []),
      ...(doubts.length ? [element("li", "doubtful", "doubts")] : []),
    );
    this.#readout.textContent = chosen ? this.#words(chosen) : "";
  }

  #words(chosen) {
    const { start, end, now, layers } = this.#drawing;
    const { from, to } = chosen;
    const hours = to - from > DAY_S / 2 ? "" : to - from < 60 ? exactClock(from) : `${clock(from)} – ${clock(to)}`;
    const when = end - start > 2 * DAY_S ? `${day(from)} ${hours}`.trim() : hours;
    const place = this.#steps.indexOf(chosen);
    const figures = layers.map(({ label, steps }) => {
      const { value = null, isDoubtful } = steps[place] ?? {};
      return `${label} ${value !== null ? shown(value) : from < now ? "not counted" : "–"}${isDoubtful ? " (doubtful)" : ""}`;
    });
    return `${this.#pointed === null ? "Highest: " : ""}${when}: ${figures.join(", ")}`;
  }
}
