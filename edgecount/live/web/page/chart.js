// A camera's or a space's chart: its last minutes, or an hour, a day or a week of the history.
import { Download, REFRESH_S, askHistory, stepsOf, sum } from "./history.js";
import { fromTemplate, press, say, shown, why } from "./parts.js";
import { Plot } from "./plot.js";
import { clock, day, periodAround } from "./times.js";

const MEAN_STEPS = { hour: "minute", day: "quarter", week: "hour" };
const CROSSING_STEPS = { hour: "minute", day: "hour", week: "day" };

const keyOf = (series) => JSON.stringify([series.kind, series.name]);
const isLine = (series) => series.kind === "in" || series.kind === "out";

export class Chart {
  element = fromTemplate("chart");
  #plot = new Plot(this.#part(".plot"), "Counts over time");
  #download = new Download(this.#part("form"), () => this.#names);
  #onHeat;
  #subject;
  #state;
  #span;
  #period = null;
  #isPresent = true;
  // The server's, or why there is none.
  #answer = null;
  #asked = -Infinity;
  #turn = 0;
  #counts = [];
  #beforeStart = { until: null, steps: [] };

  // `onHeat` takes the heat map's cells or null. A space has none, and no last minutes either.
  constructor(onHeat) {
    this.#onHeat = onHeat;
    this.#span = onHeat ? "live" : "day";
    this.#part("[value=live]").hidden = this.#part(".heat-choice").hidden = !onHeat;
    for (const button of this.#part(".spans").children) button.onclick = () => this.#choose(button.value, this.#timeInView());
    this.#part(".earlier").onclick = () => this.#choose(this.#span, this.#period.start - 1);
    this.#part(".later").onclick = () => this.#choose(this.#span, this.#period.end);
    this.#part(".present").onclick = () => this.#choose(this.#span, this.#state.now);
    this.#part(".series").onchange = () => this.#choose(this.#span, this.#period.start);
    this.#part(".shows-heat").onchange = () => this.#draw();
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  get #names() {
    return [["camera", this.#subject.camera], ["class", this.#subject.class]];
  }

  get #series() {
    return this.#offered.find((each) => keyOf(each) === this.#part(".series").value) ?? this.#offered[0];
  }

  // Those of the site, and then those that only the history still has.
  get #offered() {
    const { series, camera } = this.#subject;
    const known = series.map(keyOf);
    const retired = camera ? (this.#answer?.series ?? []).filter((each) => !known.includes(keyOf(each))) : [];
    return [...series, ...retired];
  }

  // `subject` has a `camera`, which is empty for a space, a `class`, its `series` and its last `counts`.
  // `state.isLive` is false while edgecount does not answer; its `now` is then the last one known.
  update(subject, state) {
    this.#subject = subject;
    this.#state = state;
    this.#part(".spans").hidden = !state.has_history;
    if (!state.has_history) this.#span = "live";
    if (subject.counts) this.#keepCounts(subject.counts);
    if (this.#span !== "live" && state.isLive) {
      const hasMovedOn = !this.#period || (this.#isPresent && (state.now >= this.#period.end || state.now < this.#period.start));
      if (hasMovedOn) return this.#choose(this.#span, state.now);
      if (Math.abs(state.now - this.#asked) >= REFRESH_S) this.#load();
    }
    this.#draw();
  }

  // A shorter span opens where the readout is, and a longer one around what is shown.
  #timeInView() {
    if (this.#span === "live") return this.#state.now;
    if (this.#isPresent && !this.#plot.isPinned) return this.#state.now;
    return Math.min(this.#plot.chosen?.from ?? this.#period.start, this.#state.now);
  }

  #choose(span, time) {
    this.#span = span;
    if (span !== "live") {
      this.#period = periodAround(span, time, this.#state.now);
      this.#isPresent = this.#period.end > this.#state.now;
      this.#download.offer(this.#period, span === "hour" ? "minute" : "hour");
      this.#load();
      this.#answer = null;
    }
    this.#draw();
  }

  async #load() {
    const own = ++this.#turn;
    const step = (isLine(this.#series) ? CROSSING_STEPS : MEAN_STEPS)[this.#span];
    this.#asked = this.#state.now;
    const answer = await askHistory("history", this.#names, this.#period, step).catch((error) => ({ problem: why(error) }));
    if (own !== this.#turn) return;
    this.#answer = answer;
    this.#offerSeries();
    this.#draw();
  }

  #offerSeries() {
    const select = this.#part(".series");
    const title = ({ kind, name }) => ({ count: this.#subject.class, zone: name, space: name, dwell: `${name}: stay in seconds` })[kind] ?? `${name}: ${kind}`;
    const options = this.#offered.map((each) => new Option(title(each), keyOf(each), false, keyOf(each) === select.value));
    const values = (some) => String([...some].map((option) => option.value));
    if (values(options) !== values(select.options)) select.replaceChildren(...options);
    select.hidden = options.length < 2;
  }

  // A restarted server has forgotten its counts. This page may remember them, or else the history does.
  #keepCounts(counts) {
    const { now, history_s: longest, has_history: hasHistory } = this.#state;
    const first = counts[0]?.[0] ?? now;
    const earlier = this.#counts.filter((step) => step.from > now - longest && step.from < first);
    if (earlier.length && earlier.at(-1).value !== null) earlier.push({ ...earlier.at(-1), value: null });
    const recent = counts.filter(([time]) => time > now - longest).map(([time, value]) => ({ from: time, to: time, value }));
    this.#counts = [...earlier, ...recent];
    if (hasHistory && recent.length && this.#beforeStart.until === null) this.#loadBeforeStart({ start: now - longest, end: this.#counts[0].from });
  }

  async #loadBeforeStart(period) {
    this.#beforeStart.until = period.end;
    if (period.end - period.start < 60) return;
    const answer = await askHistory("history", this.#names, { ...period, end: period.end + 60 }, "minute").catch(() => null);
    const counts = answer?.series.find((each) => each.kind === "count");
    const steps = counts ? stepsOf(answer.edges, counts.steps).map((step) => ({ ...step, to: Math.min(step.to, period.end) })) : [];
    const since = steps.find((step) => step.value !== null)?.from;
    // Nothing was counted during the restart.
    if (since) this.#beforeStart.steps = [...steps.filter((step) => step.from >= since && step.from < step.to), { from: period.end, to: period.end, value: null }];
  }

  #draw() {
    const isPast = this.#span !== "live";
    press(this.#part(".spans"), this.#span);
    this.#part(".past").hidden = this.#part(".download").hidden = !isPast;
    this.#part(".later").disabled = this.#part(".present").disabled = this.#isPresent;
    this.#onHeat?.((isPast && this.#part(".shows-heat").checked && this.#answer?.heat) || null);
    if (isPast && !this.#period) return;
    const { figures, ...drawing } = isPast ? this.#past() : this.#recent();
    this.#plot.show({ ...drawing, now: this.#state.now });
    say(this.#part(".figures"), figures);
    if (isPast) say(this.#part(".period"), this.#periodInWords());
  }

  #periodInWords() {
    const { start, end } = this.#period;
    return { hour: `${day(start)}, ${clock(start)}`, day: day(start), week: `${day(start)} – ${day(end - 1)}` }[this.#span];
  }

  #recent() {
    const { now, history_s: longest, isLive } = this.#state;
    const steps = [...this.#beforeStart.steps.filter((step) => step.to > now - longest), ...this.#counts];
    const start = Math.max(Math.min(steps[0]?.from ?? now, now - 120), now - longest);
    return { start, end: now, layers: [{ label: this.#subject.class, className: "means", steps }], figures: isLive ? "" : `stopped at ${clock(now)}` };
  }

  #past() {
    const nothing = { ...this.#period, layers: [] };
    if (!this.#answer) return { ...nothing, figures: "…" };
    if (this.#answer.problem) return { ...nothing, figures: this.#answer.problem };
    const series = this.#answer.series.find((each) => keyOf(each) === keyOf(this.#series));
    const steps = series ? stepsOf(this.#answer.edges, series.steps) : [];
    const counted = steps.filter((step) => step.value !== null);
    if (!counted.length) return { ...nothing, figures: "nothing counted" };

    const elapsed = Math.max(Math.min(this.#state.now, this.#period.end) - this.#period.start, 1);
    const coverage = `${Math.min(Math.round((100 * sum(counted, (step) => step.seconds)) / elapsed), 100)}% of the time counted`;
    const note = `${counted.some((step) => step.isDoubtful) ? ", partly doubtful" : ""}; ${coverage}`;
    if (isLine(series)) {
      const layer = { label: series.kind, className: "means", isBars: true, steps };
      return { ...this.#period, layers: [layer], figures: `${sum(counted, (step) => step.value)} ${series.kind}${note}` };
    }
    // A lone reading has no length.
    const weight = (step) => step.seconds + 0.01;
    const mean = sum(counted, (step) => step.value * weight(step)) / sum(counted, weight);
    const layers = [
      { label: "mean", className: "means", steps },
      { label: "peak", className: "peaks", steps: steps.map((step) => ({ ...step, value: step.peak, isDoubtful: false })) },
    ];
    return { ...this.#period, layers, figures: `mean ${shown(mean)}, peak ${shown(Math.max(...counted.map((step) => step.peak)))}${note}` };
  }
}
